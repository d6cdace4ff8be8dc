import uuid

import django.db.models.deletion
import django.utils.timezone
import django_fsm
from django.conf import settings
from django.db import migrations, models

import approvals.models.proposal
import common.db.fields


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("agents", "0001_initial"),
        ("auth", "0012_alter_user_first_name_max_length"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="PolicyVersion",
            fields=[
                ("number", models.PositiveIntegerField(primary_key=True, serialize=False)),
                ("document", models.TextField()),
                ("digest", models.CharField(max_length=64)),
                ("by_name", models.TextField()),
                ("comment", models.TextField(blank=True)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
            ],
        ),
        migrations.CreateModel(
            name="Queue",
            fields=[
                ("name", models.CharField(max_length=100, primary_key=True, serialize=False)),
                ("channels", common.db.fields.ExactJSONField(default=list)),
            ],
            options={
                "permissions": [("decide_queue", "Can decide in queue")],
                "default_permissions": ("view",),
            },
        ),
        migrations.CreateModel(
            name="Proposal",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=approvals.models.proposal.generate_uuid7, primary_key=True, serialize=False
                    ),
                ),
                ("key", models.TextField()),
                ("run", models.TextField(null=True)),
                ("action", models.TextField()),
                (
                    "state",
                    django_fsm.FSMField(
                        choices=[
                            ("pending", "Waiting for a decision"),
                            ("held", "On hold"),
                            ("approved", "Approved"),
                            ("executing", "Being carried out"),
                            ("unknown", "Outcome unknown"),
                            ("succeeded", "Done"),
                            ("failed", "Failed"),
                            ("rejected", "Rejected"),
                            ("answered", "Answered"),
                            ("taken_over", "Done by a person"),
                            ("expired", "Expired"),
                            ("cancelled", "Cancelled"),
                            ("rolled_back", "Rolled back"),
                        ],
                        default="new",
                        max_length=50,
                        protected=True,
                    ),
                ),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("changed_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("question", models.TextField(default="")),
                ("answer_schema", common.db.fields.ExactJSONField(null=True)),
                ("reason", models.TextField(default="")),
                ("description", models.TextField(default="")),
                ("confidence", common.db.fields.ExactDecimalField(null=True)),
                ("labels", common.db.fields.ExactJSONField(null=True)),
                ("priority", models.CharField(default="normal", max_length=6)),
                ("requested_by", models.TextField(default="")),
                ("asked_review", models.BooleanField(default=False)),
                ("allowed_decisions", common.db.fields.ExactJSONField(null=True)),
                ("checkpoint_json", models.TextField(null=True)),
                ("resume", models.BooleanField(default=False)),
                ("revision", models.PositiveIntegerField(default=1)),
                ("arguments_json", models.TextField(default="{}")),
                ("attachments", common.db.fields.ExactJSONField(default=tuple)),
                ("digest", models.TextField(default="")),
                ("edited", models.BooleanField(default=False)),
                ("summary", models.TextField(default="")),
                ("amount", common.db.fields.ExactDecimalField(null=True)),
                ("proposed_amount", common.db.fields.ExactDecimalField(null=True)),
                ("magnitude", models.BigIntegerField(null=True)),
                ("currency", models.TextField(default="")),
                ("counterparty", models.TextField(default="")),
                ("first_key", models.TextField(default="")),
                ("match_key", models.TextField(null=True)),
                ("former_key", models.TextField(null=True)),
                ("counterparty_key", models.TextField(null=True)),
                ("payee_key", models.TextField(null=True)),
                ("policy_version", models.PositiveIntegerField(default=0)),
                ("outcome", models.CharField(default="", max_length=6)),
                ("rules", common.db.fields.ExactJSONField(default=tuple)),
                ("reasons", common.db.fields.ExactJSONField(default=tuple)),
                ("flags", common.db.fields.ExactJSONField(default=tuple)),
                ("steps", common.db.fields.ExactJSONField(default=tuple)),
                ("counted_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("home_queue", models.TextField()),
                ("stuck", models.CharField(default="", max_length=6)),
                ("due_at", models.DateTimeField(null=True)),
                ("wake_at", models.DateTimeField(null=True)),
                ("inbox_rank", models.BigIntegerField(null=True)),
                ("comment", models.TextField(default="")),
                ("decision_count", models.PositiveIntegerField(default=0)),
                ("attempts", common.db.fields.ExactJSONField(default=tuple)),
                ("result_json", models.TextField(null=True)),
                ("reported_done", models.BooleanField(default=False)),
                ("restored", models.BooleanField(default=False)),
                ("alarm", models.BooleanField(default=False)),
                ("undoes_run", models.BooleanField(default=False)),
                ("erased_at", models.DateTimeField(null=True)),
                (
                    "agent",
                    models.ForeignKey(db_index=False, on_delete=django.db.models.deletion.PROTECT, to="agents.agent"),
                ),
                (
                    "compensates",
                    models.ForeignKey(
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="compensations",
                        to="approvals.proposal",
                    ),
                ),
                (
                    "requester",
                    models.ForeignKey(
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "reserved_by",
                    models.ForeignKey(
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "queue",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="proposals",
                        to="approvals.queue",
                    ),
                ),
            ],
            options={
                "permissions": [("decide_proposal", "Can decide a proposal that was handed over")],
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Note",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("by_name", models.TextField()),
                ("text", models.TextField()),
                ("at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "proposal",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="notes", to="approvals.proposal"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Attachment",
            fields=[
                ("id", models.UUIDField(default=uuid.uuid4, primary_key=True, serialize=False)),
                ("name", models.TextField()),
                ("sha256", models.CharField(max_length=64)),
                ("size", models.BigIntegerField()),
                ("media_type", models.TextField()),
                ("file", models.FileField(upload_to="")),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "agent",
                    models.ForeignKey(on_delete=django.db.models.deletion.PROTECT, related_name="+", to="agents.agent"),
                ),
                ("proposals", models.ManyToManyField(related_name="files", to="approvals.proposal")),
            ],
        ),
        migrations.CreateModel(
            name="ProposalGrant",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "content_object",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="grants", to="approvals.proposal"
                    ),
                ),
                ("permission", models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, to="auth.permission")),
                ("user", models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, to=settings.AUTH_USER_MODEL)),
            ],
            options={
                "abstract": False,
                "unique_together": {("user", "permission", "content_object")},
            },
        ),
        migrations.CreateModel(
            name="HandOver",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("queue_name", models.TextField()),
                ("at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "giver",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="+", to=settings.AUTH_USER_MODEL
                    ),
                ),
                (
                    "grant",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="hand_over",
                        to="approvals.proposalgrant",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="QueueGroupGrant",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "content_object",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="group_grants", to="approvals.queue"
                    ),
                ),
                ("group", models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, to="auth.group")),
                ("permission", models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, to="auth.permission")),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="QueueUserGrant",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "content_object",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="user_grants", to="approvals.queue"
                    ),
                ),
                ("permission", models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, to="auth.permission")),
                ("user", models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, to=settings.AUTH_USER_MODEL)),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="Refusal",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("key", models.TextField()),
                ("at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "proposal",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="approvals.proposal",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Revision",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("number", models.PositiveIntegerField()),
                ("arguments_json", models.TextField()),
                ("attachments", common.db.fields.ExactJSONField(default=tuple)),
                ("digest", models.TextField()),
                ("context_json", models.TextField(null=True)),
                ("by_name", models.TextField(default="")),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "proposal",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="revisions",
                        to="approvals.proposal",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Cover",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("starts_at", models.DateTimeField()),
                ("ends_at", models.DateTimeField()),
                (
                    "absent",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="absences",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "deputy",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="covers", to=settings.AUTH_USER_MODEL
                    ),
                ),
            ],
            options={
                "constraints": [
                    models.CheckConstraint(
                        condition=models.Q(("starts_at__lt", models.F("ends_at"))), name="cover_ends_after_it_starts"
                    ),
                    models.CheckConstraint(
                        condition=models.Q(("absent", models.F("deputy")), _negated=True), name="cover_takes_two"
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="Declaration",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("action", models.CharField(max_length=200)),
                ("in_force", common.db.fields.ExactJSONField()),
                ("waiting", common.db.fields.ExactJSONField(null=True)),
                ("dismissed", common.db.fields.ExactJSONField(null=True)),
                ("reviewed", models.BooleanField(default=False)),
                ("declared_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "agent",
                    models.ForeignKey(db_index=False, on_delete=django.db.models.deletion.PROTECT, to="agents.agent"),
                ),
            ],
            options={
                "constraints": [models.UniqueConstraint(fields=("agent", "action"), name="one_declaration_per_action")],
            },
        ),
        migrations.CreateModel(
            name="Notice",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("kind", models.CharField(max_length=20)),
                ("event", models.BigIntegerField(null=True)),
                ("queue_name", models.TextField(default="")),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("recipient", models.TextField(null=True)),
                ("send_at", models.DateTimeField(null=True)),
                ("sent_at", models.DateTimeField(null=True)),
                ("failures", models.PositiveIntegerField(default=0)),
                ("error", models.TextField(default="")),
                (
                    "person",
                    models.ForeignKey(
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "proposal",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="notices",
                        to="approvals.proposal",
                    ),
                ),
            ],
            options={
                "default_permissions": (),
                "indexes": [
                    models.Index(
                        condition=models.Q(("recipient__isnull", True)),
                        fields=["created_at"],
                        name="notice_unaddressed",
                    ),
                    models.Index(
                        condition=models.Q(("send_at__isnull", False)), fields=["send_at"], name="notice_send"
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="Decision",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("type", models.CharField(max_length=10)),
                ("revision", models.PositiveIntegerField()),
                ("by_name", models.TextField()),
                ("on_behalf_of_name", models.TextField(default="")),
                ("queue_name", models.TextField()),
                ("step", models.TextField(default="")),
                ("void", models.BooleanField(default=False)),
                ("makes", models.BooleanField(default=False)),
                ("comment", models.TextField(default="")),
                ("at", models.DateTimeField(default=django.utils.timezone.now)),
                ("event", models.BigIntegerField(default=0)),
                (
                    "by",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="decisions",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "on_behalf_of",
                    models.ForeignKey(
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "proposal",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="decisions", to="approvals.proposal"
                    ),
                ),
            ],
            options={
                "indexes": [models.Index(fields=["by", "id"], name="decision_by")],
                "constraints": [
                    models.UniqueConstraint(
                        condition=models.Q(("void", False), models.Q(("step", ""), _negated=True)),
                        fields=("proposal", "by"),
                        name="vote_once",
                    )
                ],
            },
        ),
        migrations.AddIndex(
            model_name="proposal",
            index=models.Index(fields=["agent", "id"], name="proposal_agent"),
        ),
        migrations.AddIndex(
            model_name="proposal",
            index=models.Index(fields=["state", "id"], name="proposal_state"),
        ),
        migrations.AddIndex(
            model_name="proposal",
            index=models.Index(fields=["queue", "id"], name="proposal_queue"),
        ),
        migrations.AddIndex(
            model_name="proposal",
            index=models.Index(
                condition=models.Q(("queue", models.F("home_queue")), _negated=True),
                fields=["home_queue"],
                name="proposal_away",
            ),
        ),
        migrations.AddIndex(
            model_name="proposal",
            index=models.Index(fields=["action", "counted_at"], name="proposal_action"),
        ),
        migrations.AddIndex(
            model_name="proposal",
            index=models.Index(condition=models.Q(("run__isnull", False)), fields=["run"], name="proposal_run"),
        ),
        migrations.AddIndex(
            model_name="proposal",
            index=models.Index(
                condition=models.Q(("inbox_rank__isnull", False)),
                fields=["queue", "inbox_rank", "id"],
                name="proposal_inbox",
            ),
        ),
        migrations.AddIndex(
            model_name="proposal",
            index=models.Index(
                condition=models.Q(("wake_at__isnull", False)), fields=["wake_at"], name="proposal_wake"
            ),
        ),
        migrations.AddIndex(
            model_name="proposal",
            index=models.Index(
                condition=models.Q(("match_key__isnull", False)),
                fields=["match_key", "counted_at"],
                name="proposal_match",
            ),
        ),
        migrations.AddIndex(
            model_name="proposal",
            index=models.Index(
                condition=models.Q(("former_key__isnull", False)),
                fields=["former_key", "counted_at"],
                name="proposal_former",
            ),
        ),
        migrations.AddIndex(
            model_name="proposal",
            index=models.Index(
                condition=models.Q(("counterparty_key__isnull", False)),
                fields=["counterparty_key", "counted_at"],
                name="proposal_counterparty",
            ),
        ),
        migrations.AddIndex(
            model_name="proposal",
            index=models.Index(
                condition=models.Q(("compensates__isnull", False)), fields=["compensates"], name="proposal_compensates"
            ),
        ),
        migrations.AddConstraint(
            model_name="proposal",
            constraint=models.UniqueConstraint(fields=("agent", "key"), name="key_once_per_agent"),
        ),
        migrations.AddConstraint(
            model_name="proposal",
            constraint=models.UniqueConstraint(
                condition=models.Q(
                    ("compensates__isnull", False),
                    models.Q(
                        ("state__in", ("rejected", "expired", "cancelled", "failed", "rolled_back")), _negated=True
                    ),
                ),
                fields=("compensates",),
                name="one_live_compensation",
            ),
        ),
        migrations.AddConstraint(
            model_name="proposal",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    (
                        "state__in",
                        [
                            "pending",
                            "held",
                            "approved",
                            "executing",
                            "unknown",
                            "succeeded",
                            "failed",
                            "rejected",
                            "answered",
                            "taken_over",
                            "expired",
                            "cancelled",
                            "rolled_back",
                        ],
                    )
                ),
                name="known_state",
            ),
        ),
        migrations.AddConstraint(
            model_name="proposal",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    models.Q(("action", ""), _negated=True),
                    models.Q(("state__in", ["approved", "held", "executing"]), _negated=True),
                    _connector="OR",
                ),
                name="a_question_authorises_nothing",
            ),
        ),
        migrations.AddConstraint(
            model_name="proposal",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    ("due_at__isnull", False),
                    models.Q(("state__in", ["pending", "approved", "executing"]), _negated=True),
                    _connector="OR",
                ),
                name="nothing_waits_for_ever",
            ),
        ),
        migrations.AlterUniqueTogether(
            name="queuegroupgrant",
            unique_together={("group", "permission", "content_object")},
        ),
        migrations.AlterUniqueTogether(
            name="queueusergrant",
            unique_together={("user", "permission", "content_object")},
        ),
        migrations.AddIndex(
            model_name="refusal",
            index=models.Index(fields=["key", "at"], name="refusal_key"),
        ),
        migrations.AddConstraint(
            model_name="revision",
            constraint=models.UniqueConstraint(fields=("proposal", "number"), name="revision_number_once"),
        ),
    ]
