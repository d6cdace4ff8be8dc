// Submitting before the load event replaces this page in the history, so Back does not send the form again.
HTMLFormElement.prototype.submit.call(document.querySelector("[data-resume]"));
