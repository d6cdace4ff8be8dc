# The demo's set-up. Paper Kite Trading, its people and its suppliers are fictional.
users:
  - {username: mei, name: Mei Lin, email: mei@example.com, groups: [managers]}
  - {username: max, name: Max Berg, email: max@example.com, groups: [managers]}
  - {username: omar, name: Omar Haddad, email: omar@example.com, groups: [controllers]}
  - {username: noor, name: Noor Rahman, email: noor@example.com, groups: [controllers]}
  - {username: pat, name: Pat Okafor, email: pat@example.com, groups: [policy-admins]}
  - {username: ada, name: Ada Novak, email: ada@example.com, groups: [auditors]}
  # The agents act for these, who decide nothing.
  - {username: zhang.san, name: Zhang San}
  - {username: li.si, name: Li Si}
  - {username: wang.wu, name: 王五}
  - {username: zhao.liu, name: 赵六}
  - {username: sun.qi, name: Sun Qi}
  - {username: zhou.ba, name: 周八}
  - {username: jane.doe, name: Jane Doe}
  - {username: john.roe, name: John Roe}
  - {username: erika.muster, name: Erika Muster}
  - {username: taro.yamada, name: Taro Yamada}
agents:
  - {name: expense-bot, owner: pat}
  - {name: payables-bot, owner: pat}
  - {name: my-agent}
queues:
  - {name: managers, deciders: [managers], limit: {CNY: 200000, USD: 25000}, escalates_to: controllers}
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
      required: [employee, amount, currency, invoice, purpose]
      additionalProperties: false
      properties:
        employee: {type: string}
        amount: {type: [string, number]}
        currency: {enum: [CNY, USD]}
        invoice: {type: string}
        purpose: {type: string}
    amount: amount
    currency: currency
    counterparty: [employee]
    reference: invoice
    free_edit: [purpose]
    undone_by: reclaim_expense
    rules:
      - {name: small, when: [{field: amount, op: "<=", value: {CNY: 5000, USD: 700}}], then: allow}
      - name: over the limit
        when: [{field: amount, op: ">", value: {CNY: 5000, USD: 700}}]
        then: review
      - name: unsure
        when: [{field: confidence, op: is set}, {field: confidence, op: "<", value: 0.6}]
        then: review
      - name: large
        when: [{field: amount, op: ">", value: {CNY: 50000, USD: 7000}}]
        then: review
        steps: [{queue: managers}, {queue: controllers}]
  - name: reclaim_expense
    title: Reclaim a paid expense
    risk: irreversible
    queue: managers
    summary: "Reclaim {amount} from {arguments.employee}"
    if_wrong: The employee is out of pocket until the claim is paid again.
    amount: arguments.amount
    currency: arguments.currency
  - name: pay_advance
    title: 预支差旅费
    risk: irreversible
    queue: managers
    summary: "向{employee}预支差旅费 {amount}（{trip}）"
    if_wrong: 款项汇出后无法追回，只能在报销时抵扣。
    if_rejected: 员工须先行垫付，出差后再报销。
    schema:
      type: object
      required: [employee, amount, trip]
      properties:
        employee: {type: string, title: 员工}
        amount: {type: [string, number], title: 金额}
        trip: {type: string, title: 出差事由}
    amount: amount
    fixed_currency: CNY
    counterparty: [employee]
    rules:
      - {name: 预支一律审批, then: review}
  - name: pay_invoice
    title: Pay a supplier's invoice
    risk: irreversible
    queue: controllers
    summary: "Pay {amount} to {supplier} for invoice {invoice}"
    if_wrong: Only the supplier can return the money.
    if_rejected: The invoice stays open, and may fall overdue.
    schema:
      type: object
      required: [supplier, amount, currency, invoice]
      properties:
        supplier: {type: string}
        amount: {type: [string, number]}
        currency: {enum: [CNY, USD]}
        invoice: {type: string}
        account: {type: string, title: Bank account}
        memo: {type: string}
    amount: amount
    currency: currency
    counterparty: [supplier]
    reference: invoice
    free_edit: [memo]
    undone_by: request_refund
    rules:
      - name: two signatures
        when: [{field: amount, op: ">", value: {CNY: 100000, USD: 15000}}]
        then: review
        steps: [{queue: controllers, quorum: 2}]
  - name: request_refund
    title: Ask a supplier to return a payment
    risk: irreversible
    queue: controllers
    summary: "Ask {arguments.supplier} to return {amount}"
    amount: arguments.amount
    currency: arguments.currency
  - name: change_bank_account
    title: Change a supplier's bank account
    risk: irreversible
    queue: controllers
    summary: "Change the bank account of {supplier}"
    if_wrong: Every later payment to this supplier goes to a stranger.
    if_rejected: Payments keep going to the account on file.
    counterparty: [supplier]
    sensitive: [new_account]
    rules:
      - {name: call back, then: review, note: Ring the supplier on the number that we already hold.}
  - name: add_supplier
    title: Add a supplier
    risk: traceable
    queue: controllers
    summary: "Add {supplier} as a supplier"
    undone_by: block_supplier
  - {name: block_supplier, title: Block a supplier, risk: irreversible, queue: controllers, summary: "Block {arguments.supplier}"}
  - name: place_order
    title: Place a purchase order
    risk: costly
    queue: controllers
    summary: "Order {goods} from {supplier} for {amount}"
    amount: amount
    fixed_currency: CNY
    counterparty: [supplier]
    budget: {CNY: 50000, within: 7d}
    undone_by: cancel_order
  - name: cancel_order
    title: Cancel a purchase order
    risk: irreversible
    queue: controllers
    summary: "Cancel the order of {arguments.goods} from {arguments.supplier}"
  - name: send_reminder
    title: Send a reminder
    risk: traceable
    queue: managers
    summary: "E-mail {to}: {subject}"
    if_wrong: A message cannot be unsent.
    rules:
      - {name: time to object, then: hold, for: 4h}
