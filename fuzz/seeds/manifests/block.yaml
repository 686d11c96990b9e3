apiVersion: v1
kind: ConfigMap
metadata: {name: app}
data:
  a: |
    text
---
apiVersion: apps/v1
kind: Deployment
metadata: &web {name: web}
spec:
  template:
    metadata:
      annotations: # none yet
      labels:
        <<: *web
    spec:
      containers:
        - envFrom: [{configMapRef: {name: app}}]
