// HTTP client for the server's endpoints.

const DEFAULT_TIMEOUT_MS = 120_000; // an edit may wait for the database lock during a long build_db

/** Generated on each page load, so that two tabs never share a camera source. */
export const deviceId = Math.random().toString(36).slice(2);

/** The request received no response, as opposed to an error response. */
export class ConnectionError extends Error {
  message = "Storefront does not answer.";
}

export const buildUrl = (path, query = {}) => `api/${path}?${new URLSearchParams(query)}`;

/**
 * Resolves to `parseResponse(response)`. Rejects with the server's message on an error status, and with
 * ConnectionError on a network failure or after `timeout` milliseconds. Other options are passed to `fetch`.
 */
export async function sendRequest(
  path,
  query,
  parseResponse,
  { timeout = DEFAULT_TIMEOUT_MS, ...options } = {},
) {
  let response, content;
  try {
    response = await fetch(buildUrl(path, query), { ...options, signal: AbortSignal.timeout(timeout) });
    content = await (response.ok ? parseResponse(response) : response.json());
  } catch {
    throw response?.status === 500
      ? new Error("Storefront failed. Its terminal says why.")
      : new ConnectionError();
  }
  if (!response.ok) throw new Error(content.error);
  return content;
}

const parseJson = (response) => response.json();

export const getJson = (path, query, options) => sendRequest(path, query, parseJson, options);

/** Posts `body`, which may be undefined, and resolves to the JSON response. */
export const postJson = (path, query, body, options) =>
  sendRequest(path, query, parseJson, { method: "POST", body, ...options });
