# The delegation of authority of a fictional company of 300 people. Every name, figure and rate is fictional.
# Try it in a new installation: sayso apply docs/examples/company.yaml

calendar: {country: GB, subdivision: ENG}

# The distant date only keeps this example working. With real rates, give the date of their next review.
exchange_rates: {base: GBP, rates: {EUR: 0.85, USD: 0.8}, valid_until: 2099-12-31}

agents:
  - {name: payables-bot, owner: peter.lang}

queues:
  # Managers and cost centres' owners have this limit too, since it is the queue of both actions.
  - {name: finance, deciders: [accounts-payable], limit: {GBP: 50000}, escalates_to: control}
  - {name: control, deciders: [controllers], limit: {GBP: 50000}, escalates_to: board}
  - {name: board, deciders: [directors], reauthenticate_above: {GBP: 50000}}
  - {name: default, deciders: [controllers]}

actions:
  - name: pay_invoice
    title: Pay a supplier's invoice
    risk: irreversible
    queue: finance
    summary: "Pay {amount} to {supplier} for invoice {invoice}"
    if_wrong: The transfer cannot be recalled.
    if_rejected: The invoice stays unpaid.
    amount: amount
    currency: currency
    counterparty: [supplier]
    reference: invoice
    cost_centre: cost_centre
    rules:
      # The four bands. Every rule that matches applies, so each adds its step to those before it.
      - {name: small, when: [{field: amount, op: "<=", value: {GBP: 500}}], then: allow}
      - name: manager
        when: [{field: amount, op: ">", value: {GBP: 500}}]
        then: review
        overrides_risk: true
        steps: [{approver: manager}]
      - name: budget holder
        when: [{field: amount, op: ">", value: {GBP: 5000}}]
        then: review
        steps: [{approver: cost_centre_owner}]
      - name: directors
        when: [{field: amount, op: ">", value: {GBP: 50000}}]
        then: review
        steps: [{queue: board, quorum: 2}]
      - name: no invoice number
        when: [{field: arguments.invoice, op: is set, value: false}]
        then: review
        steps: [{queue: control}]

  - name: pay_expense
    title: Reimburse an employee's expenses
    risk: irreversible
    queue: finance
    summary: "Reimburse {amount} to {employee} for {purpose}"
    if_wrong: The employee has to be asked to repay it.
    if_rejected: The claim goes back to the employee unpaid.
    amount: amount
    currency: currency
    counterparty: [employee]
    reference: claim
    cost_centre: cost_centre
    rules:
      - {name: manager, then: review, overrides_risk: true, steps: [{approver: manager}]}
      - name: budget holder
        when: [{field: amount, op: ">", value: {GBP: 5000}}]
        then: review
        steps: [{approver: cost_centre_owner}]
      - name: heavy month
        when: [{field: total, per: counterparty, within: month, op: ">", value: {GBP: 2000}}]
        then: review
        steps: [{queue: control}]
      - name: directors
        when: [{field: amount, op: ">", value: {GBP: 50000}}]
        then: review
        steps: [{queue: board, quorum: 2}]
      - name: no fines
        when: [{field: arguments.purpose, op: in, value: [fine, penalty]}]
        then: deny
        note: The company does not reimburse fines.

cost_centres:
  - {code: FIN, name: Finance, owner: noor.rahman, budget: {GBP: 15000, within: month}}
  - {code: MKT, name: Marketing, owner: lena.fischer, budget: {GBP: 40000, within: month}}
  - {code: SAL, name: Sales, owner: gareth.ferris, budget: {GBP: 30000, within: month}}
  - {code: ENG, name: Engineering, owner: anders.zaman, budget: {GBP: 80000, within: month}}
  - {code: OPS, name: Production, owner: marco.bruno, budget: {GBP: 400000, within: month}}
  - {code: LOG, name: Logistics, owner: gareth.reyes, budget: {GBP: 90000, within: month}}
  - {code: SUP, name: Customer support, owner: niall.walsh, budget: {GBP: 10000, within: month}}
  - {code: IT, name: Information technology, owner: aisha.tan, budget: {GBP: 60000, within: month}}
  - {code: HR, name: Human resources, owner: grace.doyle, budget: {GBP: 12000, within: month}}

users:
  # Directors
  - {username: helen.archer, name: Helen Archer, groups: [directors]}
  - {username: omar.farouk, name: Omar Farouk, manager: helen.archer, groups: [directors]}
  - {username: ingrid.olsen, name: Ingrid Olsen, manager: helen.archer, groups: [directors]}
  - {username: grace.mbeki, name: Grace Mbeki, groups: [directors]}
  - {username: walter.hess, name: Walter Hess, groups: [directors]}
  # Finance
  - {username: noor.rahman, name: Noor Rahman, manager: omar.farouk, groups: [controllers, policy-admins]}
  - {username: peter.lang, name: Peter Lang, manager: noor.rahman, groups: [controllers, policy-admins]}
  - {username: mei.chen, name: Mei Chen, manager: noor.rahman, groups: [accounts-payable]}
  - {username: tom.baker, name: Tom Baker, manager: mei.chen, groups: [accounts-payable]}
  - {username: ruth.amadi, name: Ruth Amadi, manager: mei.chen, groups: [accounts-payable]}
  - {username: ivan.sokol, name: Ivan Sokol, manager: mei.chen, groups: [accounts-payable]}
  - {username: ada.whitlock, name: Ada Whitlock, manager: omar.farouk, groups: [auditors]}
  - {username: ines.moreau, name: Ines Moreau, manager: noor.rahman}
  - {username: leon.hale, name: Leon Hale, manager: noor.rahman}
  - {username: jonas.ferris, name: Jonas Ferris, manager: noor.rahman}
  # Marketing
  - {username: lena.fischer, name: Lena Fischer, manager: helen.archer}
  - {username: david.osei, name: David Osei, manager: lena.fischer}
  - {username: jane.porter, name: Jane Porter, manager: david.osei}
  - {username: kenji.abara, name: Kenji Abara, manager: david.osei}
  - {username: jonas.zaman, name: Jonas Zaman, manager: david.osei}
  - {username: rafael.tan, name: Rafael Tan, manager: david.osei}
  - {username: felix.gill, name: Felix Gill, manager: david.osei}
  - {username: pedro.ferris, name: Pedro Ferris, manager: david.osei}
  - {username: aisha.hale, name: Aisha Hale, manager: lena.fischer}
  - {username: grace.yang, name: Grace Yang, manager: aisha.hale}
  - {username: hugo.shah, name: Hugo Shah, manager: aisha.hale}
  - {username: chloe.usman, name: Chloe Usman, manager: aisha.hale}
  - {username: oscar.holm, name: Oscar Holm, manager: aisha.hale}
  - {username: alan.walsh, name: Alan Walsh, manager: aisha.hale}
  - {username: emeka.rao, name: Emeka Rao, manager: aisha.hale}
  - {username: felix.adler, name: Felix Adler, manager: lena.fischer}
  - {username: zoe.desai, name: Zoe Desai, manager: felix.adler}
  - {username: theo.rao, name: Theo Rao, manager: felix.adler}
  - {username: rafael.rossi, name: Rafael Rossi, manager: felix.adler}
  - {username: alan.mensah, name: Alan Mensah, manager: felix.adler}
  - {username: lara.rao, name: Lara Rao, manager: felix.adler}
  - {username: pedro.tan, name: Pedro Tan, manager: felix.adler}
  # Sales
  - {username: gareth.ferris, name: Gareth Ferris, manager: helen.archer}
  - {username: tessa.holm, name: Tessa Holm, manager: gareth.ferris}
  - {username: ines.grant, name: Ines Grant, manager: tessa.holm}
  - {username: jonas.walsh, name: Jonas Walsh, manager: tessa.holm}
  - {username: ben.jansen, name: Ben Jansen, manager: tessa.holm}
  - {username: lucia.lind, name: Lucia Lind, manager: tessa.holm}
  - {username: marta.sato, name: Marta Sato, manager: tessa.holm}
  - {username: deepa.petrov, name: Deepa Petrov, manager: tessa.holm}
  - {username: gareth.quinn, name: Gareth Quinn, manager: tessa.holm}
  - {username: amara.hale, name: Amara Hale, manager: gareth.ferris}
  - {username: ben.young, name: Ben Young, manager: amara.hale}
  - {username: tessa.abara, name: Tessa Abara, manager: amara.hale}
  - {username: marta.keane, name: Marta Keane, manager: amara.hale}
  - {username: farah.nair, name: Farah Nair, manager: amara.hale}
  - {username: chloe.holm, name: Chloe Holm, manager: amara.hale}
  - {username: grace.ito, name: Grace Ito, manager: amara.hale}
  - {username: lara.mensah, name: Lara Mensah, manager: amara.hale}
  - {username: anika.doyle, name: Anika Doyle, manager: gareth.ferris}
  - {username: rosa.moreau, name: Rosa Moreau, manager: anika.doyle}
  - {username: sara.zaman, name: Sara Zaman, manager: anika.doyle}
  - {username: aisha.marsh, name: Aisha Marsh, manager: anika.doyle}
  - {username: victor.nair, name: Victor Nair, manager: anika.doyle}
  - {username: aisha.young, name: Aisha Young, manager: anika.doyle}
  - {username: leon.stone, name: Leon Stone, manager: anika.doyle}
  - {username: tessa.costa, name: Tessa Costa, manager: anika.doyle}
  - {username: lara.young, name: Lara Young, manager: gareth.ferris}
  - {username: paula.castro, name: Paula Castro, manager: lara.young}
  - {username: lucia.sato, name: Lucia Sato, manager: lara.young}
  - {username: alan.desai, name: Alan Desai, manager: lara.young}
  - {username: samir.ferris, name: Samir Ferris, manager: lara.young}
  - {username: jade.keane, name: Jade Keane, manager: lara.young}
  - {username: amara.ortiz, name: Amara Ortiz, manager: lara.young}
  - {username: amara.shah, name: Amara Shah, manager: lara.young}
  - {username: priya.kovac, name: Priya Kovac, manager: gareth.ferris}
  - {username: oscar.ito, name: Oscar Ito, manager: priya.kovac}
  - {username: leon.novak, name: Leon Novak, manager: priya.kovac}
  - {username: rafael.yang, name: Rafael Yang, manager: priya.kovac}
  - {username: tessa.silva, name: Tessa Silva, manager: priya.kovac}
  - {username: priya.young, name: Priya Young, manager: priya.kovac}
  - {username: uma.brandt, name: Uma Brandt, manager: priya.kovac}
  - {username: emeka.ito, name: Emeka Ito, manager: priya.kovac}
  - {username: bianca.tan, name: Bianca Tan, manager: gareth.ferris}
  - {username: ben.ortiz, name: Ben Ortiz, manager: bianca.tan}
  - {username: callum.gill, name: Callum Gill, manager: bianca.tan}
  - {username: aisha.kovac, name: Aisha Kovac, manager: bianca.tan}
  - {username: pedro.baptiste, name: Pedro Baptiste, manager: bianca.tan}
  - {username: victor.costa, name: Victor Costa, manager: bianca.tan}
  - {username: simon.silva, name: Simon Silva, manager: bianca.tan}
  # Engineering
  - {username: anders.zaman, name: Anders Zaman, manager: ingrid.olsen}
  - {username: sofia.kovac, name: Sofia Kovac, manager: anders.zaman}
  - {username: chloe.rossi, name: Chloe Rossi, manager: sofia.kovac}
  - {username: rosa.grant, name: Rosa Grant, manager: sofia.kovac}
  - {username: farah.ekker, name: Farah Ekker, manager: sofia.kovac}
  - {username: nora.abara, name: Nora Abara, manager: sofia.kovac}
  - {username: farah.okafor, name: Farah Okafor, manager: sofia.kovac}
  - {username: farah.costa, name: Farah Costa, manager: sofia.kovac}
  - {username: bianca.sato, name: Bianca Sato, manager: sofia.kovac}
  - {username: chloe.haddad, name: Chloe Haddad, manager: anders.zaman}
  - {username: isaac.lam, name: Isaac Lam, manager: chloe.haddad}
  - {username: amara.kovac, name: Amara Kovac, manager: chloe.haddad}
  - {username: lara.torres, name: Lara Torres, manager: chloe.haddad}
  - {username: felix.baptiste, name: Felix Baptiste, manager: chloe.haddad}
  - {username: anders.adler, name: Anders Adler, manager: chloe.haddad}
  - {username: samir.evans, name: Samir Evans, manager: chloe.haddad}
  - {username: kavya.shah, name: Kavya Shah, manager: chloe.haddad}
  - {username: felix.novak, name: Felix Novak, manager: anders.zaman}
  - {username: isaac.cole, name: Isaac Cole, manager: felix.novak}
  - {username: theo.falk, name: Theo Falk, manager: felix.novak}
  - {username: callum.lam, name: Callum Lam, manager: felix.novak}
  - {username: pedro.cole, name: Pedro Cole, manager: felix.novak}
  - {username: gareth.costa, name: Gareth Costa, manager: felix.novak}
  - {username: lara.lind, name: Lara Lind, manager: felix.novak}
  - {username: chloe.young, name: Chloe Young, manager: felix.novak}
  - {username: jade.gill, name: Jade Gill, manager: anders.zaman}
  - {username: carmen.dahl, name: Carmen Dahl, manager: jade.gill}
  - {username: yusuf.kovac, name: Yusuf Kovac, manager: jade.gill}
  - {username: kavya.novak, name: Kavya Novak, manager: jade.gill}
  - {username: emeka.kovac, name: Emeka Kovac, manager: jade.gill}
  - {username: deepa.keane, name: Deepa Keane, manager: jade.gill}
  - {username: rafael.nair, name: Rafael Nair, manager: jade.gill}
  - {username: uma.ekker, name: Uma Ekker, manager: jade.gill}
  - {username: yara.lam, name: Yara Lam, manager: anders.zaman}
  - {username: elena.shah, name: Elena Shah, manager: yara.lam}
  - {username: kavya.zaman, name: Kavya Zaman, manager: yara.lam}
  - {username: alan.nair, name: Alan Nair, manager: yara.lam}
  - {username: grace.petrov, name: Grace Petrov, manager: yara.lam}
  - {username: wei.brandt, name: Wei Brandt, manager: yara.lam}
  - {username: sofia.walsh, name: Sofia Walsh, manager: yara.lam}
  - {username: grace.usman, name: Grace Usman, manager: yara.lam}
  - {username: lucia.gill, name: Lucia Gill, manager: anders.zaman}
  - {username: mina.sato, name: Mina Sato, manager: lucia.gill}
  - {username: leon.falk, name: Leon Falk, manager: lucia.gill}
  - {username: nora.marsh, name: Nora Marsh, manager: lucia.gill}
  - {username: malik.dahl, name: Malik Dahl, manager: lucia.gill}
  - {username: lucia.park, name: Lucia Park, manager: lucia.gill}
  - {username: ben.vance, name: Ben Vance, manager: lucia.gill}
  - {username: pedro.shah, name: Pedro Shah, manager: lucia.gill}
  - {username: bianca.torres, name: Bianca Torres, manager: anders.zaman}
  - {username: rafael.ito, name: Rafael Ito, manager: bianca.torres}
  - {username: anders.mensah, name: Anders Mensah, manager: bianca.torres}
  - {username: ben.weber, name: Ben Weber, manager: bianca.torres}
  - {username: lucia.torres, name: Lucia Torres, manager: bianca.torres}
  - {username: sofia.bell, name: Sofia Bell, manager: bianca.torres}
  - {username: malik.iyer, name: Malik Iyer, manager: bianca.torres}
  - {username: mina.doyle, name: Mina Doyle, manager: bianca.torres}
  - {username: ines.kovac, name: Ines Kovac, manager: anders.zaman}
  - {username: gareth.kovac, name: Gareth Kovac, manager: ines.kovac}
  - {username: anika.ferris, name: Anika Ferris, manager: ines.kovac}
  - {username: diego.mensah, name: Diego Mensah, manager: ines.kovac}
  - {username: elena.tan, name: Elena Tan, manager: ines.kovac}
  - {username: aisha.rossi, name: Aisha Rossi, manager: ines.kovac}
  - {username: aisha.ferris, name: Aisha Ferris, manager: ines.kovac}
  # Production
  - {username: marco.bruno, name: Marco Bruno, manager: ingrid.olsen}
  - {username: clara.nunez, name: Clara Nunez, manager: marco.bruno}
  - {username: sam.ridley, name: Sam Ridley, manager: clara.nunez}
  - {username: hugo.kovac, name: Hugo Kovac, manager: clara.nunez}
  - {username: oscar.reyes, name: Oscar Reyes, manager: clara.nunez}
  - {username: elena.bell, name: Elena Bell, manager: clara.nunez}
  - {username: freya.rossi, name: Freya Rossi, manager: clara.nunez}
  - {username: alan.khoury, name: Alan Khoury, manager: clara.nunez}
  - {username: pedro.bell, name: Pedro Bell, manager: clara.nunez}
  - {username: chloe.shah, name: Chloe Shah, manager: marco.bruno}
  - {username: mina.stone, name: Mina Stone, manager: chloe.shah}
  - {username: emeka.falk, name: Emeka Falk, manager: chloe.shah}
  - {username: malik.walsh, name: Malik Walsh, manager: chloe.shah}
  - {username: wei.rossi, name: Wei Rossi, manager: chloe.shah}
  - {username: wei.ortiz, name: Wei Ortiz, manager: chloe.shah}
  - {username: pedro.torres, name: Pedro Torres, manager: chloe.shah}
  - {username: simon.haddad, name: Simon Haddad, manager: chloe.shah}
  - {username: malik.adler, name: Malik Adler, manager: marco.bruno}
  - {username: paula.reyes, name: Paula Reyes, manager: malik.adler}
  - {username: theo.weber, name: Theo Weber, manager: malik.adler}
  - {username: malik.falk, name: Malik Falk, manager: malik.adler}
  - {username: leon.quinn, name: Leon Quinn, manager: malik.adler}
  - {username: leon.jansen, name: Leon Jansen, manager: malik.adler}
  - {username: carmen.tan, name: Carmen Tan, manager: malik.adler}
  - {username: lara.usman, name: Lara Usman, manager: malik.adler}
  - {username: samir.ekker, name: Samir Ekker, manager: marco.bruno}
  - {username: bianca.evans, name: Bianca Evans, manager: samir.ekker}
  - {username: alan.castro, name: Alan Castro, manager: samir.ekker}
  - {username: ines.torres, name: Ines Torres, manager: samir.ekker}
  - {username: gareth.sato, name: Gareth Sato, manager: samir.ekker}
  - {username: uma.sato, name: Uma Sato, manager: samir.ekker}
  - {username: bianca.desai, name: Bianca Desai, manager: samir.ekker}
  - {username: amara.ekker, name: Amara Ekker, manager: samir.ekker}
  - {username: paula.stone, name: Paula Stone, manager: marco.bruno}
  - {username: sofia.stone, name: Sofia Stone, manager: paula.stone}
  - {username: callum.torres, name: Callum Torres, manager: paula.stone}
  - {username: sofia.ferris, name: Sofia Ferris, manager: paula.stone}
  - {username: imran.falk, name: Imran Falk, manager: paula.stone}
  - {username: niall.lind, name: Niall Lind, manager: paula.stone}
  - {username: ben.ekker, name: Ben Ekker, manager: paula.stone}
  - {username: ben.mensah, name: Ben Mensah, manager: paula.stone}
  - {username: ben.baptiste, name: Ben Baptiste, manager: marco.bruno}
  - {username: niall.desai, name: Niall Desai, manager: ben.baptiste}
  - {username: chloe.silva, name: Chloe Silva, manager: ben.baptiste}
  - {username: sara.varga, name: Sara Varga, manager: ben.baptiste}
  - {username: daniel.varga, name: Daniel Varga, manager: ben.baptiste}
  - {username: elena.lam, name: Elena Lam, manager: ben.baptiste}
  - {username: amara.vance, name: Amara Vance, manager: ben.baptiste}
  - {username: imran.costa, name: Imran Costa, manager: ben.baptiste}
  - {username: rhian.kovac, name: Rhian Kovac, manager: marco.bruno}
  - {username: jonas.grant, name: Jonas Grant, manager: rhian.kovac}
  - {username: callum.reyes, name: Callum Reyes, manager: rhian.kovac}
  - {username: isaac.rao, name: Isaac Rao, manager: rhian.kovac}
  - {username: diego.jansen, name: Diego Jansen, manager: rhian.kovac}
  - {username: simon.marsh, name: Simon Marsh, manager: rhian.kovac}
  - {username: ines.lind, name: Ines Lind, manager: rhian.kovac}
  - {username: alan.jansen, name: Alan Jansen, manager: rhian.kovac}
  - {username: diego.yang, name: Diego Yang, manager: marco.bruno}
  - {username: ben.falk, name: Ben Falk, manager: diego.yang}
  - {username: yusuf.walsh, name: Yusuf Walsh, manager: diego.yang}
  - {username: anders.quinn, name: Anders Quinn, manager: diego.yang}
  - {username: tariq.torres, name: Tariq Torres, manager: diego.yang}
  - {username: rafael.park, name: Rafael Park, manager: diego.yang}
  - {username: hugo.baptiste, name: Hugo Baptiste, manager: diego.yang}
  - {username: marta.kovac, name: Marta Kovac, manager: marco.bruno}
  - {username: imran.adler, name: Imran Adler, manager: marta.kovac}
  - {username: priya.desai, name: Priya Desai, manager: marta.kovac}
  - {username: jonas.gill, name: Jonas Gill, manager: marta.kovac}
  - {username: hana.doyle, name: Hana Doyle, manager: marta.kovac}
  - {username: jade.bell, name: Jade Bell, manager: marta.kovac}
  - {username: isaac.baptiste, name: Isaac Baptiste, manager: marta.kovac}
  - {username: yara.kovac, name: Yara Kovac, manager: marco.bruno}
  - {username: pedro.zaman, name: Pedro Zaman, manager: yara.kovac}
  - {username: priya.baptiste, name: Priya Baptiste, manager: yara.kovac}
  - {username: chloe.abara, name: Chloe Abara, manager: yara.kovac}
  - {username: daniel.usman, name: Daniel Usman, manager: yara.kovac}
  - {username: yusuf.evans, name: Yusuf Evans, manager: yara.kovac}
  - {username: rafael.quinn, name: Rafael Quinn, manager: yara.kovac}
  # Logistics
  - {username: gareth.reyes, name: Gareth Reyes, manager: ingrid.olsen}
  - {username: jonas.young, name: Jonas Young, manager: gareth.reyes}
  - {username: alan.bell, name: Alan Bell, manager: jonas.young}
  - {username: callum.yang, name: Callum Yang, manager: jonas.young}
  - {username: marta.yang, name: Marta Yang, manager: jonas.young}
  - {username: mina.abara, name: Mina Abara, manager: jonas.young}
  - {username: carmen.ito, name: Carmen Ito, manager: jonas.young}
  - {username: ben.quinn, name: Ben Quinn, manager: jonas.young}
  - {username: mina.holm, name: Mina Holm, manager: jonas.young}
  - {username: kenji.desai, name: Kenji Desai, manager: gareth.reyes}
  - {username: oscar.lind, name: Oscar Lind, manager: kenji.desai}
  - {username: gareth.petrov, name: Gareth Petrov, manager: kenji.desai}
  - {username: paula.weber, name: Paula Weber, manager: kenji.desai}
  - {username: jonas.ortiz, name: Jonas Ortiz, manager: kenji.desai}
  - {username: ben.stone, name: Ben Stone, manager: kenji.desai}
  - {username: tariq.desai, name: Tariq Desai, manager: kenji.desai}
  - {username: paula.baptiste, name: Paula Baptiste, manager: kenji.desai}
  - {username: grace.grant, name: Grace Grant, manager: gareth.reyes}
  - {username: grace.sato, name: Grace Sato, manager: grace.grant}
  - {username: rosa.marsh, name: Rosa Marsh, manager: grace.grant}
  - {username: sara.ito, name: Sara Ito, manager: grace.grant}
  - {username: anika.yang, name: Anika Yang, manager: grace.grant}
  - {username: uma.rossi, name: Uma Rossi, manager: grace.grant}
  - {username: felix.khoury, name: Felix Khoury, manager: grace.grant}
  # Customer support
  - {username: niall.walsh, name: Niall Walsh, manager: ingrid.olsen}
  - {username: leon.adler, name: Leon Adler, manager: niall.walsh}
  - {username: callum.costa, name: Callum Costa, manager: leon.adler}
  - {username: freya.marsh, name: Freya Marsh, manager: leon.adler}
  - {username: gareth.young, name: Gareth Young, manager: leon.adler}
  - {username: tessa.falk, name: Tessa Falk, manager: leon.adler}
  - {username: freya.abara, name: Freya Abara, manager: leon.adler}
  - {username: aisha.torres, name: Aisha Torres, manager: leon.adler}
  - {username: diego.castro, name: Diego Castro, manager: leon.adler}
  - {username: theo.lam, name: Theo Lam, manager: leon.adler}
  - {username: chloe.quinn, name: Chloe Quinn, manager: niall.walsh}
  - {username: emeka.iyer, name: Emeka Iyer, manager: chloe.quinn}
  - {username: jonas.petrov, name: Jonas Petrov, manager: chloe.quinn}
  - {username: tariq.cole, name: Tariq Cole, manager: chloe.quinn}
  - {username: simon.young, name: Simon Young, manager: chloe.quinn}
  - {username: freya.young, name: Freya Young, manager: chloe.quinn}
  - {username: tessa.vance, name: Tessa Vance, manager: chloe.quinn}
  - {username: aisha.ito, name: Aisha Ito, manager: chloe.quinn}
  - {username: daniel.keane, name: Daniel Keane, manager: niall.walsh}
  - {username: jonas.quinn, name: Jonas Quinn, manager: daniel.keane}
  - {username: gareth.keane, name: Gareth Keane, manager: daniel.keane}
  - {username: sofia.falk, name: Sofia Falk, manager: daniel.keane}
  - {username: daniel.sato, name: Daniel Sato, manager: daniel.keane}
  - {username: diego.weber, name: Diego Weber, manager: daniel.keane}
  - {username: sara.okafor, name: Sara Okafor, manager: daniel.keane}
  - {username: ben.haddad, name: Ben Haddad, manager: daniel.keane}
  # Information technology
  - {username: aisha.tan, name: Aisha Tan, manager: omar.farouk}
  - {username: alan.park, name: Alan Park, manager: aisha.tan}
  - {username: bianca.zaman, name: Bianca Zaman, manager: alan.park}
  - {username: freya.evans, name: Freya Evans, manager: alan.park}
  - {username: bianca.costa, name: Bianca Costa, manager: alan.park}
  - {username: lucia.nair, name: Lucia Nair, manager: alan.park}
  - {username: aisha.brandt, name: Aisha Brandt, manager: alan.park}
  - {username: samir.grant, name: Samir Grant, manager: alan.park}
  - {username: rhian.lam, name: Rhian Lam, manager: aisha.tan}
  - {username: yara.costa, name: Yara Costa, manager: rhian.lam}
  - {username: hugo.lam, name: Hugo Lam, manager: rhian.lam}
  - {username: oscar.moreau, name: Oscar Moreau, manager: rhian.lam}
  - {username: isaac.gill, name: Isaac Gill, manager: rhian.lam}
  - {username: oscar.evans, name: Oscar Evans, manager: rhian.lam}
  # Human resources
  - {username: grace.doyle, name: Grace Doyle, manager: helen.archer}
  - {username: emeka.shah, name: Emeka Shah, manager: grace.doyle}
  - {username: deepa.ekker, name: Deepa Ekker, manager: emeka.shah}
  - {username: isaac.usman, name: Isaac Usman, manager: emeka.shah}
  - {username: imran.brandt, name: Imran Brandt, manager: emeka.shah}
  - {username: chloe.adler, name: Chloe Adler, manager: emeka.shah}
  - {username: priya.falk, name: Priya Falk, manager: emeka.shah}
  - {username: sofia.desai, name: Sofia Desai, manager: emeka.shah}
  - {username: sofia.weber, name: Sofia Weber, manager: emeka.shah}
