# common.yaml adds the rest to each.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: quorate-gateway
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: quorate, app.kubernetes.io/component: gateway}
  template:
    metadata:
      labels: {app.kubernetes.io/name: quorate, app.kubernetes.io/component: gateway}
    spec:
      containers:
        - name: quorate
          args: [serve, gateway]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: quorate-worker
spec:
  # scaling.yaml sets the number of replicas.
  selector:
    matchLabels: {app.kubernetes.io/name: quorate, app.kubernetes.io/component: worker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: quorate, app.kubernetes.io/component: worker}
    spec:
      containers:
        - name: quorate
          args: [serve, worker]
          envFrom:
            - secretRef: {name: quorate-models, optional: true}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: quorate-coordinator
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: quorate, app.kubernetes.io/component: coordinator}
  template:
    metadata:
      labels: {app.kubernetes.io/name: quorate, app.kubernetes.io/component: coordinator}
    spec:
      containers:
        - name: quorate
          args: [serve, coordinator]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: quorate-ledger
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: quorate, app.kubernetes.io/component: ledger}
  template:
    metadata:
      labels: {app.kubernetes.io/name: quorate, app.kubernetes.io/component: ledger}
    spec:
      containers:
        - name: quorate
          args: [serve, ledger]
          env:
            - name: QUORATE_DATABASE_URL
              valueFrom: {secretKeyRef: {name: quorate, key: database-url}}
