# Three nodes, for a Druid in the same namespace. Set the image below, and then:
#   dolmen certs nodes,dolmen-0.dolmen,dolmen-1.dolmen,dolmen-2.dolmen
#   kubectl create secret generic dolmen --from-file certs/nodes.pem,certs/nodes.key,certs/ca.pem,certs/secret
#   kubectl apply --filename deploy/kubernetes.yml
#   kubectl exec dolmen-0 -- dolmen cluster init --new
apiVersion: v1
kind: Service
metadata: {name: dolmen}
spec:
  clusterIP: None
  # A node becomes ready only after it has found its peers.
  publishNotReadyAddresses: true
  selector: {app: dolmen}
  ports:
    - {name: grpc, port: 7460}
    - {name: https, port: 7480}
    - {name: peer, port: 7500}
    - {name: sql, port: 7520}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: dolmen}
spec:
  maxUnavailable: 1
  selector: {matchLabels: {app: dolmen}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: dolmen}
spec:
  serviceName: dolmen
  replicas: 3
  # No node is ready until a majority runs.
  podManagementPolicy: Parallel
  minReadySeconds: 10
  selector: {matchLabels: {app: dolmen}}
  template:
    metadata: {labels: {app: dolmen}}
    spec:
      # The service's own variables would start with DOLMEN_.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 45
      securityContext: {runAsNonRoot: true, runAsUser: 7460, fsGroup: 7460}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector: {matchLabels: {app: dolmen}}
      containers:
        - name: dolmen
          image: dolmen
          env:
            - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: DOLMEN_ADVERTISE, value: "$(POD).dolmen:7500"}
            - {name: DOLMEN_ENDPOINTS, value: "dolmen-0.dolmen:7460,dolmen-1.dolmen:7460,dolmen-2.dolmen:7460"}
            - {name: DOLMEN_CLUSTER_SECRET_FILE, value: /etc/dolmen/secret}
            - {name: DOLMEN_TLS_CERT, value: /etc/dolmen/nodes.pem}
            - {name: DOLMEN_TLS_KEY, value: /etc/dolmen/nodes.key}
            - {name: DOLMEN_TLS_CA, value: /etc/dolmen/ca.pem}
            - {name: DOLMEN_LOG_FORMAT, value: json}
          startupProbe: {httpGet: {path: /healthz, port: 7480, scheme: HTTPS}, periodSeconds: 2, failureThreshold: 300}
          livenessProbe: {httpGet: {path: /healthz, port: 7480, scheme: HTTPS}, timeoutSeconds: 5, failureThreshold: 6}
          readinessProbe: {httpGet: {path: /readyz, port: 7480, scheme: HTTPS}, periodSeconds: 2}
          resources: {requests: {cpu: "2", memory: 6Gi}}
          volumeMounts:
            - {name: data, mountPath: /var/lib/dolmen}
            - {name: certs, mountPath: /etc/dolmen, readOnly: true}
      volumes:
        - {name: certs, secret: {secretName: dolmen, defaultMode: 288}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 50Gi}}}
