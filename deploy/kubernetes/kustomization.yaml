# docs/deployment.md says which Secrets to make first. Then:
#
#   kubectl apply -k deploy/kubernetes

apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: tidelog
resources:
  - service.yaml
  - statefulset.yaml
  - backup.yaml
images:
  # Where you have pushed the image that docker/Dockerfile builds.
  - name: tidelog
    newName: example.com/you/tidelog
    newTag: 0.1.0
