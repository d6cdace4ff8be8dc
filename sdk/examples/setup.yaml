# Fictional people and policy for the examples: `sayso apply sdk/examples/setup.yaml`.
users:
  - {username: mei, groups: [managers]}
  - {username: pat, groups: [policy-admins]}
agents:
  - {name: example-bot, owner: pat}
queues:
  - {name: managers, deciders: [managers]}
actions:
  - name: pay_expense
    title: Pay an expense claim
    risk: irreversible
    queue: managers
    summary: "Pay {amount} to {employee}"
    amount: amount
    currency: currency
    counterparty: [employee]
    rules:
      - {name: small, when: [{field: amount, op: "<=", value: {CNY: 5000}}], then: allow}
  - {name: create_resource, title: Create a resource, risk: traceable, queue: managers, undone_by: delete_resource}
  - {name: delete_resource, title: Delete a resource, risk: irreversible, queue: managers}
  - {name: read_notes, title: Read the notes, risk: harmless}
  - {name: add_note, title: Add a note, risk: irreversible, queue: managers}
