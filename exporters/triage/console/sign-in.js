// The sign-in form, which is the only view available without a valid token.
import { session } from "./api.js";
import { setChildren, createElement } from "./dom.js";
import { renderBrand } from "./widgets/layout.js";

export function showSignIn(onSignIn, initialError) {
  const describeError = (error) => (error.status === 401 ? "That token is not valid here." : error.message);
  const errorElement = createElement("p.problem", { role: "alert" }, initialError && describeError(initialError));
  const tokenInput = createElement("input", { type: "password", required: true, autocomplete: "current-password" });

  const onsubmit = () =>
    session.signIn(tokenInput.value).then(onSignIn, (error) => (errorElement.textContent = describeError(error)));

  const form = createElement(
    "form.card.sign-in",
    { onsubmit },
    renderBrand(),
    createElement("input", { hidden: true, autocomplete: "username", value: "spantriage" }), // Password managers require a username field.
    createElement("h1", "Sign in"),
    createElement("label.field", "Token", tokenInput),
    errorElement,
    createElement("button.button.primary", "Sign in"),
    createElement(
      "p.muted",
      ["Use your token from ", createElement("code", "users"), " in the config. With no users, it is in the file "],
      [
        createElement("code", "token"),
        " in the storage directory, and the sidecar's terminal shows a link that signs you in.",
      ],
    ),
  );
  setChildren(document.body, createElement("main.centered", form));
  tokenInput.focus();
}
