// Keeps the progress current, and gives way to the page that was asked for once everything is judged.
const EVERY_MS = 1000;
const lost = document.getElementById("lost");

async function update() {
  try {
    const reply = await fetch(location.href);
    const fresh = new DOMParser().parseFromString(await reply.text(), "text/html");
    if (!fresh.getElementById("progress")) return location.replace(location.pathname + location.search);
    for (const part of document.querySelectorAll("[data-live]")) {
      const html = fresh.getElementById(part.id).innerHTML;
      if (html !== part.innerHTML) part.innerHTML = html;
    }
    document.title = fresh.title;
    lost.hidden = true;
  } catch {
    lost.hidden = false;
  }
  setTimeout(update, EVERY_MS);
}

setTimeout(update, EVERY_MS);
