/** Names a request among answers that Python worked out beforehand, as `request_key` does in inspector.py. */
export function keyOf({ run, region, ...request }) {
  return JSON.stringify(request, Object.keys(request).sort());
}
