package nunatak;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import org.apache.iceberg.util.JsonUtil;

/** Short ways to write and rearrange JSON. */
final class Json {
  private Json() {}

  static ObjectNode object(Object... keysAndValues) {
    ObjectNode node = JsonUtil.mapper().createObjectNode();
    for (int i = 0; i < keysAndValues.length; i += 2) {
      if (keysAndValues[i + 1] != null) {
        node.set((String) keysAndValues[i], JsonUtil.mapper().valueToTree(keysAndValues[i + 1]));
      }
    }
    return node;
  }

  static ObjectNode parse(String json) {
    return JsonUtil.parse(json, node -> (ObjectNode) node);
  }

  /** Sorts an array whose order has no meaning. */
  static void sort(JsonNode array) {
    if (array instanceof ArrayNode items) {
      List<JsonNode> sorted = new ArrayList<>();
      items.forEach(sorted::add);
      sorted.sort(Comparator.comparing(item -> item.path("snapshot-id").asText() + item.path("version-id").asText() + item.asText()));
      items.removeAll().addAll(sorted);
    }
  }
}
