# An indexed Job with one pod a node. The image needs tracecorr installed, and the claim must be
# ReadWriteMany. Pod 0's log ends with the verdict. A NetworkPolicy that blocks UDP between the pods
# costs only precision: clocks are then aligned from the collectives.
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
  completions: 2
  parallelism: 2
  backoffLimit: 0
  template:
    spec:
      subdomain: train
      restartPolicy: Never
      # So that tracecorr is not process 1, which cannot end by the signal that ended its job.
      shareProcessNamespace: true
      containers:
        - name: train
          image: YOUR_IMAGE
          env:
            - name: NODE_RANK
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
          command: [tracecorr, run, -o, /runs/train, --]
          args:
            - torchrun
            - --nnodes=2
            - --node-rank=$(NODE_RANK)
            - --nproc-per-node=gpu
            - --master-addr=train-0.train
            - train.py
          resources:
            limits:
              nvidia.com/gpu: 8
          volumeMounts:
            - name: runs
              mountPath: /runs
            - name: shm
              mountPath: /dev/shm
      volumes:
        # NCCL and DataLoader workers need far more than a container's usual 64 MB.
        - name: shm
          emptyDir:
            medium: Memory
        - name: runs
          persistentVolumeClaim:
            claimName: YOUR_CLAIM
