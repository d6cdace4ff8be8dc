// The button is hidden without JavaScript, where the browser's own Print command still works.
const printButton = document.getElementById("print");
printButton.hidden = false;
printButton.addEventListener("click", () => window.print());
