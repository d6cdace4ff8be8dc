# Test data: every name and figure is fictional. This file uses every key of the set-up file.
users:
  - {username: mei, name: Mei Chen, email: mei@example.com, groups: [managers]}
  - {username: max, name: Max Weber, groups: [managers]}
  - {username: omar, name: Omar Haddad, groups: [controllers]}
  - {username: noor, name: Noor Khan, groups: [controllers]}
  - {username: dana, name: Dana Levi, groups: [directors]}
  - {username: pat, groups: [policy-admins]}
  - {username: ada, name: 王艾达, groups: [auditors]}
  - {username: lee, groups: [], active: false}
agents:
  - {name: expense-bot, owner: pat}
  - {name: paused-bot}
  # It never proposes, so its webhook is never called.
  - {name: retired-bot, webhook: "https://bot.invalid/sayso", active: false}
queues:
  - {name: default, deciders: [managers]}
  - {name: managers, deciders: [managers], viewers: [controllers], limit: {CNY: 100000, USD: 14000.50}, escalates_to: directors}
  - {name: controllers, deciders: [controllers]}
  - {name: directors, deciders: [directors]}
  # Nothing is routed here, so its channel is never called.
  - {name: unused, deciders: [directors], channels: ["mmosts://chat.invalid/fictionaltoken"]}
actions:
  - name: pay_expense
    title: Pay an expense claim
    risk: irreversible
    queue: managers
    summary: "Pay {amount} to {employee}"
    if_wrong: The money must be recovered from the employee.
    if_rejected: The employee is not paid.
    schema:
      type: object
      required: [employee, amount, currency]
      properties: {employee: {type: string}, currency: {type: string}}
    amount: amount
    amount_in: major
    currency: currency
    counterparty: [employee]
    reference: invoice
    decisions: [approve, edit, reject, take_over]
    free_edit: [purpose]
    self_approval: false
    sensitive: [bank.card]
    timeout: 2d
    valid_for: 1w
    receipt_within: 4h
    retain_for: 3650 days
    undone_by: recover_expense
    rules:
      - {name: small, when: [{field: amount, op: "<=", value: {CNY: 5000}}], then: allow}
      - name: large
        when: [{field: amount, op: ">", value: {CNY: 50000}}]
        then: review
        steps: [{queue: managers}, {queue: controllers, quorum: 2}]
        note: Two controllers approve large claims.
      - name: split payments
        when: [{field: total, per: counterparty, within: 7d, across: [buy_credits], op: ">", value: {CNY: 5000}}]
        then: review
      - {name: no gifts, when: [{field: arguments.purpose, op: in, value: [gifts, donations]}], then: deny}
  - {name: recover_expense, risk: irreversible, queue: managers}
  - name: buy_credits
    risk: costly
    queue: managers
    amount: cents
    amount_in: minor
    fixed_currency: USD
    counterparty: [vendor]
    self_approval: true
    budget: {USD: 50, count: 20, within: 1d}
    rules:
      - {name: new vendor, when: [{field: new_counterparty, op: "==", value: true}], then: notify}
      - {name: per run, when: [{field: count, per: run, within: 1h, op: ">=", value: 10}], then: review}
      - {name: per agent, when: [{field: count, per: agent, within: 30m, op: ">", value: 15}], then: review}
      - {name: per requester, when: [{field: total, per: requester, within: 1d, op: ">", value: {USD: 40}}], then: review}
  - name: send_mail
    risk: traceable
    queue: managers
    rules:
      - {name: undo window, when: [{field: arguments.to, op: ends with, value: "@customer.example"}], then: hold, for: 12h}
      - {name: unsure, when: [{field: confidence, op: is set}, {field: confidence, op: "<", value: 0.6}], then: review}
      - {name: other agent, when: [{field: agent, op: not in, value: [expense-bot]}], then: review}
      - {name: no subject, when: [{field: arguments.subject, op: is set, value: false}], then: review}
      - name: contractor
        when:
          - {field: requested_by, op: is set}
          - {field: requested_by, op: starts with, value: ext-}
          - {field: requested_by, op: "!=", value: ext-audit}
        then: review
  - {name: look_up_rate, risk: harmless}
