// Modal dialogs and their fields.
import { createElement } from "../dom.js";
import { renderButton } from "./layout.js";

/** With `onSubmit(values)` the dialog is a form. If `onSubmit` throws, it stays open and shows the error. */
export function openDialog({ title, content, submitLabel, onSubmit }) {
  const errorElement = createElement("p.problem", { role: "alert" });
  const submitButton = onSubmit && createElement("button.button.primary", submitLabel);

  async function onsubmit(event) {
    submitButton.disabled = true;
    try {
      await onSubmit(Object.fromEntries([...new FormData(event.target)].filter(([, value]) => value.trim())));
      dialog.close();
    } catch (error) {
      errorElement.textContent = error.message;
      submitButton.disabled = false;
    }
  }

  const buttons = createElement(
    "footer.actions",
    renderButton(onSubmit ? "Cancel" : "Close", () => dialog.close()),
    submitButton,
  );
  const form = createElement("form", { onsubmit }, createElement("h2", title), content, errorElement, buttons);
  const dialog = createElement("dialog", { "aria-label": title, onclose: () => dialog.remove() }, form);
  document.body.append(dialog);
  dialog.showModal();
}

export function renderTextField(name, label, { suggestions, ...properties } = {}) {
  const list = suggestions && `${name}-suggestions`;
  const options =
    suggestions &&
    createElement(
      "datalist",
      { id: list },
      suggestions.map((value) => createElement("option", { value })),
    );
  return [
    createElement(
      "label.field",
      label,
      createElement("input", { name, list, maxlength: 200, autocomplete: "off", ...properties }),
    ),
    options,
  ];
}

export function renderNoteField(label, properties = {}, text = "") {
  return createElement(
    "label.field",
    label,
    createElement("textarea", { name: "note", rows: 3, maxlength: 4000, ...properties }, text),
  );
}

export function renderSelectField(name, label, values, selectedValue) {
  const options = values.map((value) => createElement("option", { value, selected: value === selectedValue }, value));
  return createElement("label.field", label, createElement("select", { name, "aria-label": label }, options));
}
