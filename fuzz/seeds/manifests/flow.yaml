{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}
---
{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: s}, spec: {template: {metadata: {annotations: {"x": 'y'}},
  spec: {containers: [{envFrom: [{configMapRef: {name: a}}]}]}}}}
