# The controller, inside the cluster. Apply rbac.yaml first, and name the image that you built.
apiVersion: v1
kind: ConfigMap
metadata: {name: rota, namespace: rota}
data:
  rota.toml: |
    [queues.kubernetes]
    default = true

    [kubernetes]
    namespace = "rota-jobs"
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: rota, namespace: rota}
spec:
  replicas: 1
  serviceName: rota
  selector: {matchLabels: {app: rota}}
  template:
    metadata: {labels: {app: rota}}
    spec:
      serviceAccountName: rota
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: controller
          image: rota:0.1.0
          # The folder must be the controller's own, and the volume's top is root's.
          command: [sh, -c]
          args:
            - mkdir -p -m 700 $ROTA_HOME && ln -sf /etc/rota/rota.toml $ROTA_HOME/ && exec rota controller
          env: [{name: ROTA_HOME, value: /data/rota}]
          workingDir: /data
          resources: {requests: {cpu: 500m, memory: 512Mi}}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: config, mountPath: /etc/rota}
      volumes: [{name: config, configMap: {name: rota}}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 10Gi}}}
