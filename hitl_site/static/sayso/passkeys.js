// Connects the form marked `data-passkey` to allauth's WebAuthn script, and shows its errors, which it only logs.
const passkeyForm = document.querySelector("[data-passkey]");
const passkeyError = document.getElementById("passkey-error");
const button = "passkey-button";

allauth.webauthn.forms[`${passkeyForm.dataset.passkey}Form`]({
  ids: {
    add: button,
    authenticate: button,
    login: button,
    credential: "passkey-credential",
    data: "passkey-options",
    passwordless: "id_passwordless",
  },
});

document.addEventListener("allauth.error", (event) => {
  event.preventDefault();
  passkeyError.hidden = false;
});

// Enter in the name field would submit the form without a credential. allauth's `form.submit()` fires no event.
passkeyForm.addEventListener("submit", (event) => {
  event.preventDefault();
  document.getElementById(button).click();
});

// The sign-in page offers a passkey only where one can work: in a secure context, and not at an IP address.
if (window.PublicKeyCredential && !/^[\d.]+$|:/.test(location.hostname)) passkeyForm.hidden = false;
