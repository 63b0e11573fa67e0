# The init container writes the database's credentials before the app starts. The sidecar takes over its token and
# its lease from the state folder, so the app's password stays the same.
apiVersion: v1
kind: Pod
metadata:
  name: shop
spec:
  serviceAccountName: app
  securityContext:
    runAsUser: 1000
    fsGroup: 1000
  initContainers:
    - name: secrets-first
      # Built from examples/image.
      image: becalm:local
      command: [becalm, render, --config, /etc/becalm/becalm.hcl]
      volumeMounts: &mounts
        - {name: config, mountPath: /etc/becalm}
        - {name: secrets, mountPath: /secrets}
        - {name: state, mountPath: /state}
  containers:
    - name: secrets
      image: becalm:local
      command: [becalm, watch, --config, /etc/becalm/becalm.hcl, --control, /state/control.sock]
      volumeMounts: *mounts
    - name: app
      image: shop
      volumeMounts:
        - {name: secrets, mountPath: /secrets, readOnly: true}
  volumes:
    - {name: config, configMap: {name: becalm}}
    - {name: secrets, emptyDir: {medium: Memory}}
    # It holds the token, so the app does not mount it.
    - {name: state, emptyDir: {medium: Memory}}
