apiVersion: v2
name: tidelog
description: A cluster of Tidelog, a replicated log broker
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.28.0-0"
