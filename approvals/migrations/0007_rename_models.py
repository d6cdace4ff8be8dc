"""Rename three model classes. Their tables and permission codenames keep their released names."""

from django.db import migrations


def build_rename_operations(old_name: str, new_name: str) -> list:
    return [
        migrations.AlterModelTable(old_name, f"approvals_{old_name.lower()}"),
        migrations.RenameModel(old_name, new_name),
    ]


def build_permission_options(noun: str) -> dict:
    permissions = [(f"{verb}_{noun}", f"Can {verb} {noun}") for verb in ("add", "change", "delete", "view")]
    return {"default_permissions": (), "permissions": permissions}


class Migration(migrations.Migration):
    dependencies = [("approvals", "0006_key_earlier_unknown_outcomes")]

    operations = [
        *build_rename_operations("Cover", "Delegation"),
        *build_rename_operations("Notice", "Notification"),
        *build_rename_operations("Refusal", "RejectionKey"),
        migrations.AlterModelOptions("Delegation", build_permission_options("cover")),
        migrations.AlterModelOptions("RejectionKey", build_permission_options("refusal")),
    ]
