apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: reap
resources: [storage.yaml, mlflow.yaml, raycluster.yaml]
images:
  # Set newName to where you pushed the image.
  - {name: reap-ray, newName: reap-ray, newTag: 0.1.0}
