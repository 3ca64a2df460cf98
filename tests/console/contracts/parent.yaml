workflow_id: parent
execution_pattern:
  primary: hierarchical
  sub_workflows: [{workflow_id: sweep}]
