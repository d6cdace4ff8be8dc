"""What a reviewer needs to check each payment flag: the earlier payment, the known accounts, or a split's parts."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property

from django.db.models import QuerySet
from django.utils.translation import gettext as _

from approvals.admin.proposals.comparison import (
    ComparisonRow,
    PaymentDisplay,
    compare_payments,
    format_account_suffix,
    mark_differences,
)
from approvals.counterparties.duplicates import compute_pair_key
from approvals.counterparties.iban import check_iban
from approvals.counterparties.queries import PAID_FILTER
from approvals.counterparties.splits import SPLIT_WINDOW
from approvals.formatting import format_money, format_single_line
from approvals.models import DUPLICATE_FLAGS, AccountSource, Counterparty, Flag, KnownAccount, PaymentLine, Proposal
from approvals.policy.payments import read_payments
from approvals.policy.schema import Policy
from audit.flags import FLAG_LABELS

MAX_FLAGS = 20
MAX_ROWS = 8
EVIDENCE_FLAGS = (*DUPLICATE_FLAGS, "account_changed", "shared_account", "split")

ProposalLoader = Callable[[QuerySet[Proposal]], list[Proposal]]  # Returns those that the user may view, masked.


@dataclass
class AccountRow:
    html: str
    status: str
    payment_count: int | None = None  # None for the proposed account.
    checksum: bool | None = None


@dataclass
class FlagEvidence:
    flag: Flag
    text: str
    line_label: str = ""
    earlier: Proposal | None = None
    comparison: list[ComparisonRow] = field(default_factory=list)
    accounts: list[AccountRow] = field(default_factory=list)
    parts: list[tuple[PaymentLine, Proposal | None]] = field(default_factory=list)
    dismissed_by: str = ""

    @property
    def title(self) -> str:
        return str(FLAG_LABELS[self.flag.name])

    @property
    def is_dismissible(self) -> bool:
        return bool(self.comparison) and self.flag.name in DUPLICATE_FLAGS and not self.dismissed_by


@dataclass
class EvidenceBuilder:
    proposal: Proposal
    policy: Policy
    load_visible: ProposalLoader
    can_view_counterparties: bool

    @cached_property
    def _flags(self) -> list[Flag]:
        return [flag for flag in self.proposal.flags if flag.name in EVIDENCE_FLAGS]

    @cached_property
    def _lines(self) -> dict[int, PaymentLine]:
        return {line.index: line for line in self.proposal.lines.select_related("counterparty")}

    def build_evidence(self) -> list[FlagEvidence]:
        builders = {"account_changed": self._describe_accounts, "shared_account": self._describe_sharing}
        builders |= {"split": self._describe_split, **dict.fromkeys(DUPLICATE_FLAGS, self._describe_duplicate)}
        result = []
        for flag in self._flags[:MAX_FLAGS]:
            evidence = builders[flag.name](flag, self._lines.get(flag.line, PaymentLine()))
            if len(self._lines) > 1:
                evidence.line_label = _("Line %(number)s") % {"number": flag.line + 1}
            result.append(evidence)
        return result

    def list_remaining_flags(self) -> list[tuple[int, object]]:
        """Return (line number, label) for each flag of a payment run for which the page has no room."""
        return [(flag.line + 1, FLAG_LABELS[flag.name]) for flag in self._flags[MAX_FLAGS:]]

    def list_invalid_ibans(self) -> list[str]:
        """Return the last characters of each account that has the form of an IBAN, but wrong check digits."""
        return [
            format_account_suffix(account[-4:])
            for account in dict.fromkeys(self._accounts)
            if check_iban(account) is False
        ]

    @cached_property
    def _accounts(self) -> list[str]:
        action = self.policy.get_action(self.proposal.action)
        return [payment.account for payment in read_payments(action, self.proposal.arguments)]

    def _display_own(self, line: PaymentLine) -> PaymentDisplay:
        return PaymentDisplay.from_proposal(self.proposal, line.index, self.policy)

    def _find_visible(self, proposal_id: object) -> Proposal | None:
        return (
            next(iter(self.load_visible(Proposal.objects.filter(id=str(proposal_id)))), None) if proposal_id else None
        )

    def _describe_duplicate(self, flag: Flag, line: PaymentLine) -> FlagEvidence:
        is_own = flag.earlier == str(self.proposal.id)
        earlier = self.proposal if is_own else self._find_visible(flag.earlier)
        if not (earlier or flag.imported):
            return FlagEvidence(flag, _("An earlier proposal, which you may not see, looks like the same payment."))
        lookup = {"import_key": flag.imported} if flag.imported else {"proposal": earlier, "index": flag.earlier_line}
        other_line = PaymentLine.objects.filter(**lookup).select_related("counterparty").first()
        if is_own:
            text = _("Line %(number)s of this payment run looks like the same payment.") % {
                "number": flag.earlier_line + 1
            }
        elif flag.imported:
            text = _("A payment that was imported from the books looks like the same one.")
        else:
            text = _("An earlier proposal looks like the same payment.")
        evidence = FlagEvidence(flag, text, earlier=None if is_own else earlier)
        if other_line and line.pk:
            other = PaymentDisplay.from_line(other_line, self.policy)
            if earlier and not earlier.erased_at:
                other = PaymentDisplay.from_proposal(earlier, other_line.index, self.policy)
            is_same_account = line.account_key == other_line.account_key
            evidence.comparison = compare_payments(self._display_own(line), other, is_same_account=is_same_account)
            evidence.dismissed_by = self._dismissers.get(compute_pair_key(line, flag), "")
        return evidence

    @cached_property
    def _dismissers(self) -> dict[str, str]:
        return dict(self.proposal.dismissals.values_list("key", "by_name"))

    def _describe_accounts(self, flag: Flag, line: PaymentLine) -> FlagEvidence:
        text = _("This is not a known account of this counterparty. Ring them on a number that you already hold.")
        own_account, known_rows = self._display_own(line).account, list(self._iter_known_accounts(line))
        checksum = check_iban(next(iter(self._accounts[line.index :]), ""))
        own_html = mark_differences(own_account, known_rows[0][0] if known_rows else own_account)[0]
        rows = [AccountRow(own_html, _("Proposed now"), checksum=checksum)]
        rows += [
            AccountRow(mark_differences(own_account, account)[1], status, count)
            for account, status, count in known_rows
        ]
        return FlagEvidence(flag, text, accounts=rows)

    def _iter_known_accounts(self, line: PaymentLine) -> Iterator[tuple[str, str, int]]:
        """Yield (account, status, payment count). Only a visible proposal has the whole account."""
        known = KnownAccount.objects.filter(counterparty=line.counterparty_id).exclude(source=AccountSource.WITHDRAWN)
        payments = PaymentLine.objects.filter(counterparty=line.counterparty_id, is_live=True).order_by("-counted_at")
        accounts = {row.key: (row.suffix, _("Known")) for row in known.order_by("-known_at")[:MAX_ROWS]}
        if not accounts:
            for other in payments.exclude(account_key=None)[:MAX_ROWS]:
                accounts.setdefault(other.account_key or "", (other.account_suffix, _("In another proposal")))
        accounts.pop(line.account_key or "", None)
        for key, (suffix, status) in accounts.items():
            account, latest = (
                format_account_suffix(suffix),
                payments.filter(account_key=key, proposal__isnull=False).first(),
            )
            if latest and (source := self._find_visible(latest.proposal_id)):
                account = PaymentDisplay.from_proposal(source, latest.index, self.policy).account or account
            yield account, status, payments.filter(PAID_FILTER, account_key=key).count()

    def _describe_sharing(self, flag: Flag, line: PaymentLine) -> FlagEvidence:
        sentences = []
        if flag.counterparty:
            holders = Counterparty.objects.filter(id=flag.counterparty).exclude(name="")
            holder = holders.first() if self.can_view_counterparties else None
            text = _("“%(name)s” uses the same account.") % {"name": format_single_line(holder.name)} if holder else ""
            sentences.append(text or _("Another counterparty uses the same account."))
        if flag.earlier:
            sentences.append(_("A person rejected a payment to this account."))
        return FlagEvidence(flag, " ".join(sentences), earlier=self._find_visible(flag.earlier))

    def _describe_split(self, flag: Flag, line: PaymentLine) -> FlagEvidence:
        text = _("With this counterparty's payments of the last 7 days it comes to %(total)s. The limit is %(limit)s.")
        if flag.is_minimum:
            text = _("With this counterparty's latest payments alone it comes to %(total)s. The limit is %(limit)s.")
        amounts = {"total": flag.total or Decimal(0), "limit": flag.threshold or Decimal(0)}
        text %= {name: format_money(round(amount, 2), line.currency) for name, amount in amounts.items()}
        period = self.proposal.counted_at - SPLIT_WINDOW, self.proposal.counted_at
        window = PaymentLine.objects.filter(counterparty=line.counterparty_id, counted_at__range=period, is_live=True)
        window = window.filter(is_payment=True, is_credit=line.is_credit).exclude(proposal=self.proposal)
        parts = list(window.order_by("-counted_at")[:MAX_ROWS])
        visible: dict[object, Proposal] = {
            row.id: row
            for row in self.load_visible(
                Proposal.objects.filter(id__in=[part.proposal_id for part in parts if part.proposal_id])
            )
        }
        shown_parts = [
            (part, visible.get(part.proposal_id)) for part in parts if part.import_key or part.proposal_id in visible
        ]
        return FlagEvidence(flag, text, parts=shown_parts)
