apiVersion: v1
kind: Service
metadata:
  name: weir
spec:
  # When the store or the sink is down no worker is ready, and that is when the dashboard is needed.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: weir
  ports:
    - name: http
      port: 8080
      targetPort: http
