apiVersion: apps/v1
kind: Deployment
metadata:
  name: weir
spec:
  replicas: 3
  # Let one hand-over end before the next begins.
  minReadySeconds: 5
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  selector:
    matchLabels:
      app.kubernetes.io/name: weir
  template:
    metadata:
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8080"
    spec:
      # Above WEIR_DRAIN_TIMEOUT plus 5 s. A worker that is killed sooner counts as crashed.
      terminationGracePeriodSeconds: 30
      # The Service's name would otherwise inject variables that start with WEIR_.
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: weir
      containers:
        - name: weir
          image: weir
          args: [run]
          env:
            - name: WEIR_HTTP_ADDR
              value: ":8080"
            # Under the memory limit, so that the collector acts before the kernel does.
            - name: GOMEMLIMIT
              value: 450MiB
          envFrom:
            - configMapRef:
                name: weir
            # WEIR_DATABASE_URL, the tokens, and any other secret.
            - secretRef:
                name: weir
          ports:
            - name: http
              containerPort: 8080
          # Never /readyz here: a restart mends no store, broker or sink.
          livenessProbe:
            httpGet:
              path: /healthz
              port: http
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet:
              path: /readyz
              port: http
            periodSeconds: 5
            timeoutSeconds: 3
          resources:
            requests:
              cpu: 250m
              memory: 256Mi
            limits:
              memory: 512Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
