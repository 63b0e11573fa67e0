services:
  web:
    - {id: web-1, address: 10.0.0.1, port: 8080}
    - {id: web-2, address: 10.0.0.2, port: 8080, status: critical}
    - {id: web-3, address: "2001:db8::3", port: 8080}
