# Three nodes on a Redis that you run. Build and push the image, then:
#   kubectl create secret generic latchd --from-literal=LATCHD_STORE=redis://… --from-literal=LATCHD_TOKEN=…
#   kubectl apply -f deploy/kubernetes.yaml
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: latchd
spec:
  replicas: 3
  selector:
    matchLabels: {app: latchd}
  serviceName: latchd
  # After a loss of Redis the nodes wait for each other, so they must not start one by one.
  podManagementPolicy: Parallel
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 2Gi}
  template:
    metadata:
      labels: {app: latchd}
    spec:
      # Otherwise the Service below would set LATCHD_PORT and more in the pod.
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 15
      securityContext: {fsGroup: 10001, fsGroupChangePolicy: OnRootMismatch}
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
            - {name: LATCHD_STATE, value: /data/nodes}
            # These two are lowered to fit the memory limit.
            - {name: LATCHD_MAX_LEASES, value: "1000000"}
            - {name: LATCHD_MAX_CONNECTIONS, value: "15000"}
          ports:
            - {name: http, containerPort: 7340}
          volumeMounts:
            - {name: state, mountPath: /data}
          # A rollout stops at the first pod that cannot grant, whatever is wrong with its settings.
          startupProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 1
            failureThreshold: 600
          # The other two use /healthz. /readyz fails on every pod at once when Redis is away, and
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
