// The whole protocol without an SDK, for a fictional claim: propose, wait, claim, act, file the receipt.
const claimant = crypto.randomUUID();

async function call(path, body) {
  const response = await fetch(`${process.env.SAYSO_URL}/api/v1/${path}`, {
    method: body ? "POST" : "GET",
    headers: { Authorization: `Bearer ${process.env.SAYSO_KEY}`, "Content-Type": "application/json" },
    body: JSON.stringify(body),
    redirect: "error",
  });
  const answer = await response.json();
  if (response.ok) return answer;
  if (["wrong_state", "already_claimed"].includes(answer.code)) return answer.proposal;
  throw new Error(answer.detail);
}

// Amounts are strings, because a JavaScript number is a float.
const claim = { employee: "Zhao Liu", amount: "7200.50", currency: "CNY" };
let proposal = await call("proposals", { key: "EXP-004", action: "pay_expense", arguments: claim, claimant });

while (["pending", "held", "approved"].includes(proposal.state) || proposal.reserved_by) {
  if (proposal.state === "approved") {
    proposal = await call(`proposals/${proposal.id}/claim`, { claimant });
  } else {
    // Wait by reading: a waiting claim could be granted to this machine after it has died.
    console.log(`Waiting at ${proposal.url}`);
    proposal = await call(`proposals/${proposal.id}?wait=50`);
  }
}

if (proposal.claimed) {
  const { employee, amount, currency } = proposal.arguments; // What was approved, which may not be what was asked.
  console.log(`BANK: paid ${currency} ${amount} to ${employee}`);
  proposal = await call(`proposals/${proposal.id}/receipt`, { claimant, outcome: "succeeded", result: "transferred" });
}
console.log(proposal.state);
