// The links to the other view carry the last question that was asked. This also carries one that was only typed.
const form = document.querySelector("form.ask");
const content = () => new URLSearchParams(new FormData(form)).toString();
const draft = Object.assign(document.createElement("input"), { type: "hidden", name: "draft", value: "yes" });
const action = form.action;
const shown = content();

for (const link of document.querySelectorAll(".bar nav a")) {
  link.addEventListener("click", (event) => {
    const isPlainClick = !(event.ctrlKey || event.metaKey || event.shiftKey);
    if (isPlainClick && ["/", "/admin"].includes(link.pathname) && content() !== shown) {
      event.preventDefault();
      form.append(draft);
      form.action = link.pathname;
      form.submit();
    }
  });
}

// A page that Back restores would show the next question above this one's answer.
addEventListener("pageshow", (event) => {
  if (event.persisted) {
    draft.remove();
    form.action = action;
    form.reset();
  }
});
