"""Home Assistant's MQTT discovery messages."""

import hashlib
import json
from typing import Any


def build_discovery_messages(discovery_prefix: str, prefix: str) -> dict[str, str]:
    """Return the payloads to retain, by their topics under `discovery_prefix`.

    `prefix` is Storefront's own topic prefix. Each `prefix` appears as one device.
    """
    device_id = "storefront_" + hashlib.sha256(prefix.encode()).hexdigest()[:12]
    entities: dict[tuple[str, str], dict[str, Any]] = {
        ("event", "sighting"): {
            "name": "Sighting",
            "state_topic": f"{prefix}/events",
            "event_types": ["enter", "leave"],
            "value_template": "{{ dict(value_json, event_type=value_json.event) | tojson }}",
        },
        ("sensor", "last"): {
            "name": "Last sign",
            "state_topic": f"{prefix}/last",
            # 255 characters is Home Assistant's maximum state length.
            "value_template": "{{ (value_json.brand or value_json.text)[:255] }}",
            "json_attributes_topic": f"{prefix}/last",
        },
        ("sensor", "in_view"): {
            "name": "Signs in view",
            "state_topic": f"{prefix}/in_view",
            "value_template": "{{ value_json.count }}",
            "json_attributes_topic": f"{prefix}/in_view",
            "state_class": "measurement",
        },
    }
    common_fields = {
        "availability_topic": f"{prefix}/status",
        "icon": "mdi:storefront",
        "device": {
            "identifiers": [device_id],
            "name": "Storefront" if prefix == "storefront" else f"Storefront {prefix}",
            "model": "Storefront",
        },
    }
    return {
        f"{discovery_prefix}/{component}/{device_id}/{object_id}/config": json.dumps(
            entity | common_fields | {"unique_id": f"{device_id}_{object_id}"}
        )
        for (component, object_id), entity in entities.items()
    }
