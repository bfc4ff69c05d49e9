# The least that Rota needs. Apply this wherever the controller runs.
apiVersion: v1
kind: Namespace
metadata: {name: rota}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: rota, namespace: rota}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: rota}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
  # It creates placeholders, and deletes them and the pods that are cancelled or preempted.
  - {apiGroups: [""], resources: [pods], verbs: [list, watch, create, delete]}
  - {apiGroups: [""], resources: [pods/binding], verbs: [create]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: rota}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: rota}
subjects: [{kind: ServiceAccount, name: rota, namespace: rota}]
---
# The rest is only for sbatch --container-image.
apiVersion: v1
kind: Namespace
metadata:
  name: rota-jobs
  labels: {pod-security.kubernetes.io/enforce: baseline}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: rota, namespace: rota-jobs}
rules:
  - {apiGroups: [""], resources: [pods, pods/log], verbs: [get]}
  - {apiGroups: [""], resources: [secrets], verbs: [create, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: rota, namespace: rota-jobs}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: rota}
subjects: [{kind: ServiceAccount, name: rota, namespace: rota}]
