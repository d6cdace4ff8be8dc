"""The view behind an invitation link: the only configuration page that needs no sign-in."""

from typing import Any

from django import forms
from django.contrib import messages
from django.contrib.auth.forms import SetPasswordForm
from django.contrib.auth.views import INTERNAL_RESET_SESSION_TOKEN, PasswordResetConfirmView
from django.http import HttpResponse
from django.shortcuts import redirect
from django.urls import path
from django.utils.crypto import constant_time_compare
from django.utils.translation import gettext as _

from agents.models import User
from approvals.configuration.invitations import get_required_confirmation_code
from approvals.configuration.users import set_password


class AcceptInvitationForm(SetPasswordForm):
    """Under dual control, also asks for the approver's code, so that the admin who has the link cannot use it alone."""

    def __init__(self, user: User | None, *args: Any, **kwargs: Any) -> None:
        super().__init__(user, *args, **kwargs)
        self.expected_code = get_required_confirmation_code(user) if user else ""  # None for an invalid link.
        if self.expected_code:
            help_text = _("The colleague who approved your account has it.")
            self.fields["code"] = forms.CharField(label=_("Confirmation code"), help_text=help_text)

    def clean_code(self) -> None:
        if not constant_time_compare(self.cleaned_data["code"].lower(), self.expected_code):
            raise forms.ValidationError(_("That is not the confirmation code."))


class AcceptInvitationView(PasswordResetConfirmView):
    form_class = AcceptInvitationForm
    template_name = "admin/agents/user/accept_invitation.html"

    def get_user(self, uidb64: str) -> User | None:
        user = super().get_user(uidb64)
        # A signed-in user, such as the admin who was shown the link, must not set another user's password.
        is_other_user = self.request.user.is_authenticated and self.request.user != user
        return user if isinstance(user, User) and user.is_active and not is_other_user else None

    def form_valid(self, form: "SetPasswordForm[User]") -> HttpResponse:
        set_password(actor=form.user.as_actor("sign-in"), user=form.user, password=form.cleaned_data["new_password1"])
        del self.request.session[INTERNAL_RESET_SESSION_TOKEN]
        messages.success(self.request, _("Your password is set. Sign in as %s.") % form.user.username)
        return redirect("admin:index")


urlpatterns = [path("welcome/<uidb64>/<token>/", AcceptInvitationView.as_view(), name="welcome")]
