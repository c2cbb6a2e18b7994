# Build deploy/Dockerfile, push it to your registry, and put its name in `image`.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: tracer
  labels:
    app.kubernetes.io/name: tracer
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: tracer
  template:
    metadata:
      labels:
        app.kubernetes.io/name: tracer
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9743"
    spec:
      # The probes see the whole node without this; it gives the page the node's PIDs.
      hostPID: true
      automountServiceAccountToken: false
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      containers:
        - name: tracer
          image: tracer
          # Other pods get only /metrics and /healthz. For the page: kubectl port-forward POD 9743
          args: [serve, --listen, ":9743", --host-name, $(NODE_NAME), --state-dir, /var/lib/tracer]
          env:
            # The default profile does not kill for a perf event, so the perf page can be priced.
            - { name: TRACER_CLOCK_UNDER_SECCOMP, value: "1" }
            - name: NODE_NAME
              valueFrom:
                fieldRef: { fieldPath: spec.nodeName }
          volumeMounts:
            - { name: users, mountPath: /etc/passwd, readOnly: true }
            - { name: history, mountPath: /var/lib/tracer }
          ports:
            - name: metrics
              containerPort: 9743
          readinessProbe:
            httpGet: { path: /healthz, port: metrics }
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
            initialDelaySeconds: 30
          resources:
            requests: { cpu: 10m, memory: 128Mi }
            limits: { memory: 512Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add: [BPF, PERFMON]
            seccompProfile:
              type: RuntimeDefault
            # SELinux denies BPF to the usual type of a container.
            seLinuxOptions:
              type: spc_t
      volumes:
        # The node's names for its users. Without this file, tracer shows their numbers.
        - name: users
          hostPath: { path: /etc/passwd, type: File }
        - name: history
          hostPath: { path: /var/lib/tracer, type: DirectoryOrCreate }
