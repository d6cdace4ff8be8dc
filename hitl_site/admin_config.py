from django.contrib.admin.apps import AdminConfig


class SaysoAdminConfig(AdminConfig):
    default_site = "hitl_site.admin.SaysoAdminSite"
