# kubectl create configmap paceline --from-file=deploy/paceline.yaml
# kubectl create secret generic paceline --from-env-file=FILE    # STORE_URL, API_URL, API_TOKEN, QUEUE_URL
# kubectl apply -f deploy/kubernetes.yaml
apiVersion: apps/v1
kind: Deployment
metadata: {name: paceline}
spec:
  replicas: 2
  selector: {matchLabels: {app: paceline}}
  template:
    metadata:
      labels: {app: paceline}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9090"}
    spec:
      # The upstream's timeout, and 35 s to settle with a slow broker. Raise it with the timeout.
      terminationGracePeriodSeconds: 45
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: worker
          image: paceline   # your build of deploy/Dockerfile
          envFrom: [secretRef: {name: paceline}]
          ports: [{name: admin, containerPort: 9090}]
          startupProbe: {httpGet: {path: /healthz, port: admin}, periodSeconds: 2, failureThreshold: 30}
          livenessProbe: {httpGet: {path: /healthz, port: admin}, timeoutSeconds: 5}
          readinessProbe: {httpGet: {path: /readyz, port: admin}, timeoutSeconds: 5}
          resources:
            requests: {cpu: 250m, memory: 128Mi}
            limits: {memory: 384Mi}
          securityContext: {readOnlyRootFilesystem: true, allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          volumeMounts: [{name: config, mountPath: /etc/paceline}]
      volumes: [{name: config, configMap: {name: paceline}}]
