# It needs KEDA, running NATS, Redis and PostgreSQL servers, and these Secrets:
#
#   quorate         nats-url, redis-url, database-url
#   quorate-tls     ca.crt, tls.crt, tls.key
#   quorate-models  the providers' keys, such as OPENAI_API_KEY (optional)
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: quorate
resources:
  - deployments.yaml
  - scaling.yaml
  - service.yaml
patches:
  - path: common.yaml
    target:
      kind: Deployment
configMapGenerator:
  - name: quorate
    files: [quorate.toml]
images:
  # Add newName, with your registry.
  - name: quorate
    newTag: 0.1.0
