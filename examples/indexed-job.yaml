# Four pods of eight GPUs each, as one job. The image needs gorun and the program.
#
#   kubectl create secret generic train --from-literal=token="$(openssl rand -hex 32)"
#   kubectl apply -f examples/indexed-job.yaml
#
# Each gorun takes its node rank from JOB_COMPLETION_INDEX, and finds pod
# train-0 through the headless Service.
apiVersion: v1
kind: Service
metadata:
  name: train
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    job-name: train
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  completionMode: Indexed
  completions: 4 # the same as parallelism and --nnodes
  parallelism: 4
  # A lost pod is replaced, and gorun restarts the ranks once the new one has
  # joined. The loss of pod 0 fails all four, which are then all replaced.
  backoffLimit: 12
  template:
    spec:
      subdomain: train
      restartPolicy: Never
      terminationGracePeriodSeconds: 40 # more than gorun's --grace
      containers:
        - name: train
          image: registry.example.com/train:1
          command: [gorun, --nnodes=4, --nproc-per-node=gpu, --max-restarts=3, train.py]
          env:
            - name: GORUN_TOKEN
              valueFrom:
                secretKeyRef: {name: train, key: token}
          resources:
            limits:
              nvidia.com/gpu: 8
