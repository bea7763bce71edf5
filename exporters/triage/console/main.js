// Entry point: shows the pages if the token is valid, and the sign-in form otherwise.
import { getJson, session } from "./api.js";
import { ignoreRepeatedClicks } from "./dom.js";
import { registerShortcuts } from "./keys.js";
import { refreshPage, renderPage, showPage } from "./live.js";
import { resolvePage } from "./pages/index.js";
import { getRoute } from "./router.js";
import { renderNavigation, showShell } from "./shell.js";
import { showSignIn } from "./sign-in.js";
import { applyTheme } from "./theme.js";
import { showToast } from "./widgets/toast.js";

const isSignInLink = () => location.hash.startsWith("#token=");

/** A sign-in link carries its token in the URL fragment, which is not sent to servers. Remove it from the history. */
function consumeTokenFromUrl() {
  if (!isSignInLink()) return null;
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  history.replaceState(null, "", location.pathname);
  return token;
}

async function startConsole() {
  applyTheme();
  ignoreRepeatedClicks();
  const linkToken = consumeTokenFromUrl();
  addEventListener("hashchange", () => (isSignInLink() ? location.reload() : session.user && showCurrentPage()));
  let error;
  if (linkToken) await session.signIn(linkToken).catch((reason) => (error = reason));
  if (!session.user && session.token) session.user = await getJson("me").catch((reason) => void (error = reason));
  if (!session.user) return showSignIn(startSession, error);
  startSession();
  if (error)
    showToast(`The link's token is not valid. You are still signed in as ${session.user.name}.`, { failed: true });
}

function showCurrentPage() {
  document.querySelector("dialog[open]")?.close(); // It belongs to the previous page.
  const page = resolvePage(getRoute());
  renderNavigation(page.section);
  showPage(page);
}

function startSession() {
  showShell(session.user);
  registerShortcuts();
  addEventListener("resize", renderPage);
  addEventListener("themechange", renderPage);
  document.addEventListener("visibilitychange", () => refreshPage());
  showCurrentPage();
}

startConsole();
