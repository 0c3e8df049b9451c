/**
 * The secret in what someone has pasted, which may be a whole header. A secret has no spaces.
 * @param {string} pasted
 */
export const bareSecret = (pasted) => pasted.trim().replace(/^(authorization:\s*)?bearer\s+/i, "");
