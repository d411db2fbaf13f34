// A real OIDC provider for client credentials. Arguments: the port, and the id of a new signing key.
// A client's id is also its secret and its only group, and `resource` chooses the token's audience.
const { generateKeyPairSync } = require("node:crypto");

const [port, kid] = process.argv.slice(2);
const key = generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey.export({ format: "jwk" });
const client = (id) => ({
  client_id: id,
  client_secret: id,
  grant_types: ["client_credentials"],
  redirect_uris: [],
  response_types: [],
});

import(require.resolve("oidc-provider")).then(({ Provider }) => {
  new Provider(`http://127.0.0.1:${port}`, {
    clients: ["analysts", "data-team", "former data-team", "service_admin"].map(client),
    jwks: { keys: [{ ...key, kid }] },
    extraTokenClaims: (_, token) => ({
      // Some providers send a lone group as a string.
      realm: { groups: token.clientId.includes(" ") ? token.clientId : [token.clientId] },
    }),
    features: {
      clientCredentials: { enabled: true },
      devInteractions: { enabled: false },
      resourceIndicators: {
        enabled: true,
        getResourceServerInfo: (_, resource) => ({
          audience: resource === "urn:expired" ? "urn:nunatak" : resource,
          accessTokenFormat: "jwt",
          accessTokenTTL: resource === "urn:expired" ? 1 : 600,
          scope: "catalog",
        }),
      },
    },
  }).listen(port, "127.0.0.1");
});
