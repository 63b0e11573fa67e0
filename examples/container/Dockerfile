# Put a static becalm (see docs/guides/install.md) and app.env.j2 beside this file. Run with -e CONSUL_HTTP_ADDR=HOST:PORT.
FROM busybox
COPY becalm entrypoint.sh /usr/local/bin/
COPY app.env.j2 /etc/app/
ENTRYPOINT ["/usr/local/bin/entrypoint.sh"]
CMD ["printenv", "REDIS_URL"]
