// A real OIDC provider for the authorization code flow. Arguments: the port, and the console's callback address.
// Its one user is ana, in the group analysts, who signs in by following a link.
const { generateKeyPairSync } = require("node:crypto");
const { createServer } = require("node:http");

const [port, callback] = process.argv.slice(2);
const key = generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey.export({ format: "jwk" });

import(require.resolve("oidc-provider")).then(({ Provider }) => {
  const provider = new Provider(`http://localhost:${port}`, {
    clients: [{ client_id: "console", client_secret: "a secret+%", redirect_uris: [callback] }],
    jwks: { keys: [key] },
    cookies: { keys: ["cookies"] },
    pkce: { required: () => true },
    claims: { openid: ["sub"], profile: ["groups"], email: ["email"] },
    conformIdTokenClaims: false,
    findAccount: (_, accountId) => ({ accountId, claims: () => ({ sub: accountId, groups: ["analysts"] }) }),
    // Its own pages would load a font from the internet.
    features: { devInteractions: { enabled: false } },
  });
  const serve = provider.callback();
  createServer(async (request, response) => {
    if (!request.url.startsWith("/interaction/")) return serve(request, response);
    if (!request.url.endsWith("?ana")) {
      return response.setHeader("Content-Type", "text/html").end('<a href="?ana">ana</a>');
    }
    const grant = new provider.Grant({ accountId: "ana", clientId: "console" });
    grant.addOIDCScope("openid profile email");
    const result = { login: { accountId: "ana" }, consent: { grantId: await grant.save() } };
    return provider.interactionFinished(request, response, result);
  }).listen(port, "127.0.0.1");
});
