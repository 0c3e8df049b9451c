# Three nodes on a Redis that you run. Build and push the image, then:
#   kubectl create secret generic latchd --from-literal=LATCHD_STORE=redis://… --from-literal=LATCHD_TOKEN=…
#   kubectl apply -f deploy/kubernetes.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: latchd
spec:
  replicas: 3
  selector:
    matchLabels: {app: latchd}
  # A new node takes a moment to join Redis, which the readiness probe below does not show.
  minReadySeconds: 5
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels: {app: latchd}
    spec:
      # Otherwise the Service below would set LATCHD_PORT and more in the pod.
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 15
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: latchd}
      containers:
        - name: latchd
          image: latchd
          envFrom:
            - secretRef: {name: latchd}
          env:
            - {name: LATCHD_LOG_FORMAT, value: json}
            # These two are lowered to fit the memory limit.
            - {name: LATCHD_MAX_LEASES, value: "1000000"}
            - {name: LATCHD_MAX_CONNECTIONS, value: "15000"}
          ports:
            - {name: http, containerPort: 7340}
          # Both probes use /healthz. /readyz fails on every pod at once when Redis is away, and
          # then no `fail_open` request would reach a node. A restart would lose the write-backs.
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 3
          lifecycle:
            # Lets the Service drop the pod before it stops listening.
            preStop:
              exec: {command: [sleep, "3"]}
          resources:
            requests: {cpu: 250m, memory: 128Mi}
            limits: {memory: 1536Mi}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
---
apiVersion: v1
kind: Service
metadata:
  name: latchd
spec:
  selector: {app: latchd}
  ports:
    - {name: http, port: 7340, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: latchd
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: latchd}
