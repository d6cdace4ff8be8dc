# A small fictional finance office, for the tests and the benchmarks.
users:
  - {username: mei, email: mei@example.com, groups: [managers]}
  - {username: max, email: max@example.com, groups: [managers]}
  - {username: omar, email: omar@example.com, groups: [controllers]}
  - {username: noor, email: noor@example.com, groups: [controllers]}
  - {username: pat, email: pat@example.com, groups: [policy-admins]}
  - {username: ada, email: ada@example.com, groups: [auditors]}
  - {username: sam, email: sam@example.com}
agents:
  - {name: expense-bot, owner: pat}
  - {name: other-bot}
queues:
  - {name: managers, deciders: [managers], limit: {CNY: 200000}, escalates_to: controllers}
  - {name: controllers, deciders: [controllers]}
  - {name: default, deciders: [managers]}
actions:
  - name: pay_expense
    title: Pay an expense claim
    risk: irreversible
    queue: managers
    summary: "Pay {amount} to {employee} for {purpose}"
    if_wrong: The transfer cannot be recalled.
    if_rejected: The claim goes back to the employee unpaid.
    schema:
      type: object
      required: [employee, amount, currency]
      properties:
        employee: {type: string, title: Employee}
        amount: {type: [string, number]}
        currency: {type: string}
        invoice: {type: string}
        purpose: {type: string}
    amount: amount
    currency: currency
    counterparty: [employee]
    reference: invoice
    free_edit: [purpose]
    undone_by: reclaim_expense
    rules:
      - {name: small, when: [{field: amount, op: "<=", value: {CNY: 5000}}], then: allow}
      - name: unsure
        when: [{field: confidence, op: is set}, {field: confidence, op: "<", value: 0.6}]
        then: review
      - name: split claims
        when: [{field: total, per: counterparty, within: 7d, op: ">", value: {CNY: 10000}}]
        then: review
      - name: large
        when: [{field: amount, op: ">", value: {CNY: 50000}}]
        then: review
        steps: [{queue: managers}, {queue: controllers, quorum: 2}]
  - {name: reclaim_expense, title: Reclaim a paid expense, risk: irreversible, queue: controllers}
