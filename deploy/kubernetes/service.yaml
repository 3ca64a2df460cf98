# The API, the console and jobs' callbacks. The API answers only once there is a key:
#
#   kubectl -n quorate exec deploy/quorate-gateway -- quorate keys create "$USER" --scope admin
apiVersion: v1
kind: Service
metadata:
  name: quorate-gateway
spec:
  selector: {app.kubernetes.io/name: quorate, app.kubernetes.io/component: gateway}
  ports:
    - {name: http, port: 8080, targetPort: http}
