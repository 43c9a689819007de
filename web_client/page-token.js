/** The token of a link that ends in `#token=...`. A fragment reaches no server, and so no log. */
export const pageToken = new URLSearchParams(location.hash.slice(1)).get("token") ?? undefined;
