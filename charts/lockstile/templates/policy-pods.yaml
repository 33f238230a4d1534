# Refuses edits that would leave a labelled pod running without its lock. It works with the operator down.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: lockstile-pods
  labels: {{- include "lockstile.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    {{- include "lockstile.labelledPods" . | nindent 4 }}
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods]
        operations: [UPDATE]
  matchConditions:
    - {{ include "lockstile.notTheOperator" . | indent 6 | trim }}
  variables:
    - name: label
      expression: object.metadata.?labels[?'lockstile.io/lock']
    - name: wasGated
      expression: oldObject.spec.?schedulingGates.orValue([]).exists(gate, gate.name == 'lockstile.io/lock')
    - name: annotations
      expression: object.metadata.?annotations.orValue({})
    - name: oldAnnotations
      expression: oldObject.metadata.?annotations.orValue({})
  validations:
    - expression: >-
        !variables.label.hasValue() || variables.label == oldObject.metadata.?labels[?'lockstile.io/lock']
      message: >-
        the label lockstile.io/lock cannot be added to or changed on an existing pod, which would run without
        that lock; set it in the pod template and let the pod be re-created
    - expression: "!variables.wasGated || variables.label.hasValue()"
      message: >-
        the label lockstile.io/lock cannot be removed from a waiting pod, which would then never start; delete
        the pod instead
    - expression: >-
        !variables.wasGated || [variables.annotations, variables.oldAnnotations].all(annotations, annotations.all(key,
        !key.lowerAscii().startsWith('lockstile.io/') || key == 'lockstile.io/token' ||
        variables.annotations[?key] == variables.oldAnnotations[?key]))
      message: >-
        lockstile.io/ annotations cannot change on a waiting pod; change them in the pod template and let the
        pod be re-created
    - expression: >-
        !variables.wasGated || object.spec.?schedulingGates.orValue([]).exists(gate, gate.name == 'lockstile.io/lock') ||
        ('lockstile.io/token' in variables.annotations &&
        variables.annotations[?'lockstile.io/token'] != variables.oldAnnotations[?'lockstile.io/token'])
      message: >-
        the gate lockstile.io/lock is removed when the lock is granted; see what the pod waits for with
        `lockstile status`, or end the present hold with `lockstile break`
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: lockstile-pods
  labels: {{- include "lockstile.labels" . | nindent 4 }}
spec:
  policyName: lockstile-pods
  validationActions: [Deny]
