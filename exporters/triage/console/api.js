// API client. The token is stored in this origin's localStorage and sent as a header, never as a cookie.
const TOKEN_KEY = "spantriage.token";
const REQUEST_TIMEOUT_MS = 30_000;

export const session = {
  user: null,
  get token() {
    return localStorage.getItem(TOKEN_KEY);
  },
  get canChange() {
    return this.user.role !== "viewer";
  },
  /** The token is stored only if it is valid, since all tabs share the storage. */
  async signIn(token) {
    this.user = await sendRequest("GET", "me", null, token.trim());
    localStorage.setItem(TOKEN_KEY, token.trim());
  },
  clearToken() {
    localStorage.removeItem(TOKEN_KEY);
  },
  signOut() {
    this.clearToken();
    location.reload();
  },
};

export class ApiError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** Omit empty values, and repeat the key for each element of an array. */
export function buildQueryString(params) {
  const pairs = Object.entries(params).flatMap(([key, value]) => [value].flat().map((item) => [key, item]));
  const text = new URLSearchParams(pairs.filter(([, value]) => value != null && value !== "")).toString();
  return text && `?${text}`;
}

async function sendRequest(method, path, body, token = session.token) {
  const headers = { Authorization: `Bearer ${token}`.replace(/[^ -~]/g, "?") };
  if (body) headers["Content-Type"] = "application/json";
  let response, responseBody;
  try {
    const signal = AbortSignal.timeout(REQUEST_TIMEOUT_MS);
    response = await fetch(`../${path}`, { method, headers, signal, body: body && JSON.stringify(body) });
    responseBody = await response.json();
  } catch {
    throw new ApiError(0, "No response from the sidecar. Check that it is running.");
  }
  if (response.ok) return responseBody;
  if (response.status === 401 && token === session.token) {
    session.clearToken();
    if (session.user) location.reload();
  }
  throw new ApiError(response.status, responseBody.message);
}

export const getJson = (path, params = {}) => sendRequest("GET", path + buildQueryString(params));
export const postJson = (path, body = {}) => sendRequest("POST", path, body);
export const patchJson = (path, body) => sendRequest("PATCH", path, body);
export const putJson = (path, body) => sendRequest("PUT", path, body);
export const deleteResource = (path) => sendRequest("DELETE", path);
