# Generated from charts/freshen by 'make deploy'. Do not edit.
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: freshen
  namespace: "freshen"
  labels:
    app.kubernetes.io/instance: freshen
    app.kubernetes.io/name: freshen
    app.kubernetes.io/version: 0.1.0
spec:
  maxUnavailable: 1
  # A broken freshen must not block a drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: freshen
      app.kubernetes.io/instance: "freshen"
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: freshen
  namespace: "freshen"
  labels:
    app.kubernetes.io/instance: freshen
    app.kubernetes.io/name: freshen
    app.kubernetes.io/version: 0.1.0
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: freshen
  labels:
    app.kubernetes.io/instance: freshen
    app.kubernetes.io/name: freshen
    app.kubernetes.io/version: 0.1.0
rules:
  # Notice a change to a source, and read that very version, which only a list can. Never a write.
  - apiGroups: [""]
    resources: [configmaps, secrets]
    verbs: [list, watch]
  # Notice a rotation by the Secrets Store CSI driver.
  - apiGroups: [secrets-store.csi.x-k8s.io]
    resources: [secretproviderclasses, secretproviderclasspodstatuses]
    verbs: [list, watch]
  # Learn which sources each workload reads, and how its rollout is going.
  - apiGroups: [""]
    resources: [replicationcontrollers]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [deployments, statefulsets, daemonsets, replicasets]
    verbs: [list, watch]
  - apiGroups: [apps.kruise.io]
    resources: [clonesets, statefulsets, daemonsets]
    verbs: [list, watch]
  - apiGroups: [apps.openshift.io]
    resources: [deploymentconfigs]
    verbs: [list, watch]
  - apiGroups: [argoproj.io]
    resources: [rollouts]
    verbs: [list, watch]
  - apiGroups: [batch]
    resources: [jobs, cronjobs]
    verbs: [list, watch]
  - apiGroups: [serving.knative.dev]
    resources: [services]
    verbs: [list, watch]
  # Tell whether a pod started before or after a change, and whether a new one is failing.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  # Keep the record on a workload and restart it, and read it anew for each step of a restart that takes several.
  - apiGroups: [""]
    resources: [replicationcontrollers]
    verbs: [get, patch]
  - apiGroups: [apps]
    resources: [deployments, statefulsets, daemonsets, replicasets]
    verbs: [get, patch]
  - apiGroups: [apps.kruise.io]
    resources: [clonesets, statefulsets, daemonsets]
    verbs: [get, patch]
  - apiGroups: [apps.openshift.io]
    resources: [deploymentconfigs]
    verbs: [get, patch]
  - apiGroups: [argoproj.io]
    resources: [rollouts]
    verbs: [get, patch]
  - apiGroups: [batch]
    resources: [jobs, cronjobs]
    verbs: [get, patch]
  - apiGroups: [serving.knative.dev]
    resources: [services]
    verbs: [get, patch]
  # Restart pod by pod, within disruption budgets.
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  # Remove a stale pod that is not Ready, where it blocks a rollout or a budget refuses its eviction.
  - apiGroups: [""]
    resources: [pods]
    verbs: [delete]
  # Add no pod to a ReplicaSet or ReplicationController whose replica count an autoscaler owns.
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: [list]
  # Run a Job or CronJob again, under the strategy rerun.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create]
  # Start the rollout of a DeploymentConfig that a new template does not trigger.
  - apiGroups: [apps.openshift.io]
    resources: [deploymentconfigs/instantiate]
    verbs: [create]
  # Give the reason for each restart and hold.
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
  # Notice that a node is being drained. They are watched only once a workload asks to surge.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  # Surge only where a budget blocks the drain.
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list]
  # Do not surge a pod whose volume no second node can mount.
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [list]
  # Follow the Namespaces' annotations and labels.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
  # Notice that a custom kind was installed or removed. With Roles only, discovery is polled instead.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: freshen
  labels:
    app.kubernetes.io/instance: freshen
    app.kubernetes.io/name: freshen
    app.kubernetes.io/version: 0.1.0
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: freshen
subjects:
  - kind: ServiceAccount
    name: freshen
    namespace: "freshen"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: freshen-self
  namespace: "freshen"
  labels:
    app.kubernetes.io/instance: freshen
    app.kubernetes.io/name: freshen
    app.kubernetes.io/version: 0.1.0
rules:
  # Create the Lease that elects a leader. Kubernetes cannot limit a create by name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  # Take, renew and hand over that Lease, and no other.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: ["freshen"]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: freshen-self
  namespace: "freshen"
  labels:
    app.kubernetes.io/instance: freshen
    app.kubernetes.io/name: freshen
    app.kubernetes.io/version: 0.1.0
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: freshen-self
subjects:
  - kind: ServiceAccount
    name: freshen
    namespace: "freshen"
---
apiVersion: v1
kind: Service
metadata:
  name: freshen
  namespace: "freshen"
  labels:
    app.kubernetes.io/instance: freshen
    app.kubernetes.io/name: freshen
    app.kubernetes.io/version: 0.1.0
spec:
  # Headless, since each replica has metrics of its own.
  clusterIP: None
  selector:
    app.kubernetes.io/name: freshen
    app.kubernetes.io/instance: "freshen"
  ports:
    - name: http
      port: 8080
      targetPort: http
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: freshen
  namespace: "freshen"
  labels:
    app.kubernetes.io/instance: freshen
    app.kubernetes.io/name: freshen
    app.kubernetes.io/version: 0.1.0
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: freshen
      app.kubernetes.io/instance: "freshen"
  # A new pod has read the cluster before an old one stops, so that an upgrade leaves no gap in the watching.
  strategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: freshen
        app.kubernetes.io/name: freshen
        app.kubernetes.io/version: 0.1.0
    spec:
      serviceAccountName: freshen
      automountServiceAccountToken: true
      # Service links would set FRESHEN_* variables, which is where freshen reads its settings.
      enableServiceLinks: false
      securityContext:
        runAsGroup: 65532
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: freshen
          image: "localhost/freshen:0.1.0"
          imagePullPolicy: IfNotPresent
          args:
            - run
            - --bake=5s
            - --canary=true
            - --dialects=reloader,wave
            - --kinds=deployments,statefulsets,daemonsets,replicasets,replicationcontrollers,jobs,cronjobs,rollouts.argoproj.io,clonesets.apps.kruise.io,statefulsets.apps.kruise.io,daemonsets.apps.kruise.io,services.serving.knative.dev,deploymentconfigs.apps.openshift.io
            - --leader-elect
            - --lease-name=freshen
            - --listen=0.0.0.0:8080
            - --log-format=text
            - --log-level=info
            - --max-concurrent=10
            - --max-failures=2
            - --max-restarts=5/10m
            - --rollout-timeout=10m
            - --settle=3s
            - --sources=configmaps,secrets
          ports:
            - name: http
              containerPort: 8080
          livenessProbe:
            failureThreshold: 6
            httpGet:
              path: /healthz
              port: http
            periodSeconds: 10
            timeoutSeconds: 5
          readinessProbe:
            httpGet:
              path: /readyz
              port: http
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            limits:
              memory: 128Mi
            requests:
              cpu: 10m
              memory: 32Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
          terminationMessagePolicy: FallbackToLogsOnError
      nodeSelector:
        kubernetes.io/os: linux
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: freshen
              app.kubernetes.io/instance: "freshen"
