%YAML 1.2
---
application:
  title: synthct - synthetic CT from MR or radiographs (research only)
  version: 0.6.0
  input-formats: ["file"]
  output-formats: ["file"]

resources:
  cpu: 2
  gpu: 0
  memory: 6Gi
