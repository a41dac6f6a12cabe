"""Internal endpoints that list and edit the database. Each edit responds with an `EditResult`."""

import asyncio
from collections.abc import Callable
from pathlib import Path, PurePath

from aiohttp import web

from storefront.database import edit
from storefront.database.name_import import import_names
from storefront.enrollment import name_lists
from storefront.enrollment.brand_names import compute_brand_key, normalize_brand_name
from storefront.enrollment.crops import create_crop_item, create_false_alarm_item
from storefront.errors import StorefrontError, UsageError
from storefront.io import images
from storefront.items import Item
from storefront.web.brand_search import list_brands
from storefront.web.editor import DatabaseEditor, EditOutcome, EditResult, replace_command_hint
from storefront.web.responses import create_json_response, parse_number
from storefront.web.sighting_row import Correction, SightingRow
from storefront.web.state import PageState
from storefront.web.uploads import Upload, UploadedFile, UploadReceiver

ITEM_ORIGIN = "live page"
KIND_LABELS = {"crop": "crop", "name": "name", "false_alarm": "false alarm"}


class BrandRoutes:
    """Handlers for brands, items, corrections of sightings, and undo."""

    def __init__(self, editor: DatabaseEditor, state: PageState, upload_receiver: UploadReceiver) -> None:
        self._editor = editor
        self._state = state
        self._upload_receiver = upload_receiver
        self._correction_lock = asyncio.Lock()

    def create_routes(self) -> list[web.RouteDef]:
        return [
            web.get("/api/brands", self._get_brands),
            web.post("/api/brands", self._add_items),
            web.post("/api/brands/{action:remove|restore}", self._remove_or_restore_brand),
            web.post("/api/brands/rename", self._rename_brand),
            web.post("/api/brands/restore-crops", self._restore_crops),
            web.post("/api/brands/purge", self._purge_removed_items),
            web.get("/api/items/{id}.jpg", self._get_item_image),
            web.post("/api/items/{id}/{action:remove|restore}", self._remove_or_restore_item),
            web.get(r"/api/sightings/{id:\d{1,15}}.jpg", self._get_snapshot),
            web.post(r"/api/sightings/{id:\d{1,15}}/correct", self._apply_correction),
            web.post("/api/undo", self._undo_change),
        ]

    async def _get_brands(self, request: web.Request) -> web.Response:
        limit = int(parse_number(request.query.get("limit", "100"), "limit"))
        database, query = self._editor.database, request.query.get("filter", "").strip()
        content = await asyncio.to_thread(list_brands, database, query, limit)
        return create_json_response(content)

    async def _add_items(self, request: web.Request) -> web.Response:
        brand = request.query.get("name", "")
        async with self._upload_receiver.receive_upload(request) as upload:
            items, listed_items = await asyncio.to_thread(_create_items, upload, brand)
        existing_brands, thread_count = set(self._editor.database.brands), self._editor.thread_count

        def add_items(db: Path) -> EditOutcome:
            added_items = edit.add_items(db, items, thread_count) if items else []
            message = _describe_addition(existing_brands, added_items) if items else ""
            if not listed_items:
                return EditOutcome(added_items, message)
            result = import_names(db, listed_items, thread_count)
            list_message = result.describe_changes()
            return EditOutcome(
                added_items + result.changed_items, f"{message} {list_message}".strip(), list_message
            )

        return create_json_response(await self._apply_edit(add_items, added_brand=brand))

    async def _remove_or_restore_brand(self, request: web.Request) -> web.Response:
        brand, action = request.query.get("name", ""), request.match_info["action"]
        operation = edit.remove_brand if action == "remove" else edit.restore_brand
        message = f"{action.capitalize()}d {brand}."
        result = await self._apply_edit(
            lambda db: EditOutcome(operation(db, brand, self._editor.thread_count), message)
        )
        return create_json_response(result)

    async def _rename_brand(self, request: web.Request) -> web.Response:
        old_name, new_name = request.query.get("name", ""), request.query.get("new_name", "")
        rename_spelling = request.query.get("rename_spelling") == "true"

        def rename_brand(db: Path) -> EditOutcome:
            items = edit.rename_brand(
                db, old_name, new_name, self._editor.thread_count, rename_spelling=rename_spelling
            )
            return EditOutcome(items, f"Renamed {old_name} to {items[0].brand if items else new_name}.")

        return create_json_response(await self._apply_edit(rename_brand))

    async def _restore_crops(self, request: web.Request) -> web.Response:
        brand = request.query.get("name", "")
        item_ids = [crop.id for crop in edit.find_removed_crops(self._editor.database, brand)]
        message = f"Restored {len(item_ids):,} crop{'s' * (len(item_ids) != 1)} of {brand}."
        result = await self._apply_edit(
            lambda db: EditOutcome(edit.restore_items(db, item_ids, self._editor.thread_count), message)
        )
        return create_json_response(result)

    async def _purge_removed_items(self, request: web.Request) -> web.Response:
        return create_json_response(await self._editor.purge_removed_items())

    async def _get_item_image(self, request: web.Request) -> web.Response:
        item_id = request.match_info["id"]
        for item in self._editor.database.items:
            if item.id == item_id and item.jpeg:
                return web.Response(body=item.jpeg, content_type="image/jpeg")
        raise web.HTTPNotFound(text=f"The database has no image with the item ID {item_id[:40]!r}.")

    async def _remove_or_restore_item(self, request: web.Request) -> web.Response:
        if request.match_info["action"] == "remove":
            operation, verb = edit.remove_items, "Deleted"
        else:
            operation, verb = edit.restore_items, "Restored"

        def edit_item(db: Path) -> EditOutcome:
            items = operation(db, request.match_info["id"], self._editor.thread_count)
            kind_label, brand = KIND_LABELS[items[0].kind], items[0].brand or "no brand"
            return EditOutcome(items, f"{verb} a {kind_label} of {brand}.")

        return create_json_response(await self._apply_edit(edit_item))

    async def _get_snapshot(self, request: web.Request) -> web.Response:
        snapshot = self._get_sighting_row(request).snapshot
        return web.Response(body=images.encode_jpeg(snapshot), content_type="image/jpeg")

    async def _apply_correction(self, request: web.Request) -> web.Response:
        """Enroll a sighting as the brand `name`, or mark it as a false alarm if there is no `name`."""
        sightings = self._state.sightings
        async with self._correction_lock:
            row, name = self._get_sighting_row(request), request.query.get("name")
            if row.correction:
                raise UsageError("That sighting was corrected already.")
            create_operation = _create_brand_correction if row.detected_brand else _create_shop_enrollment
            operation = create_operation(row, name, self._editor.thread_count)
            enrolled_brand = row.enrolled_brand  # a detection during the edit may set it to `name`
            result = await self._apply_edit(operation, added_brand=name or "")
            if change_id := result["change_id"]:
                brand = self._find_active_brand(name or "")
                row.correction = Correction(change_id, sightings.history.get_key(brand) if brand else None)
                row.enrolled_brand = enrolled_brand
                sightings.merge_duplicate_rows()
        self._state.notify_change()
        return create_json_response(result)

    async def _undo_change(self, request: web.Request) -> web.Response:
        change_id = int(parse_number(request.query.get("change_id", ""), "change_id"))
        result = await self._editor.undo_change(change_id)
        self._state.sightings.undo_correction(change_id)
        self._state.notify_change()
        return create_json_response(result)

    async def _apply_edit(
        self, operation: Callable[[Path], EditOutcome], added_brand: str = ""
    ) -> EditResult:
        """Call `operation(db)` as an undoable edit, and notify the clients.

        If it enrolls `added_brand` again after a removal, the result offers that brand's deleted crops.
        """
        was_active = not added_brand or self._find_active_brand(added_brand)
        try:
            result = await self._editor.apply_edit(operation)
        except StorefrontError as error:
            raise UsageError(replace_command_hint(str(error))) from None
        if not was_active and (brand := self._find_active_brand(added_brand)):
            crops = edit.find_removed_crops(self._editor.database, brand)
            if crops and not all(crop.dropped for crop in crops):  # an undo drops the crops that were added
                result["restorable_crops"] = {"brand": brand, "count": len(crops)}
        self._state.notify_change()
        return result

    def _find_active_brand(self, name: str) -> str | None:
        key = compute_brand_key(normalize_brand_name(name))
        return next(
            (brand for brand in self._editor.database.brands if compute_brand_key(brand) == key), None
        )

    def _get_sighting_row(self, request: web.Request) -> SightingRow:
        if (row := self._state.sightings.rows.get(int(request.match_info["id"]))) is None:
            raise web.HTTPNotFound(text="That sighting is no longer kept.")
        return row


def _create_brand_correction(
    row: SightingRow, name: str | None, thread_count: int
) -> Callable[[Path], EditOutcome]:
    """Return the edit that makes the snapshot of `row` a false alarm, and a crop of `name` if it is given."""
    brand = row.label
    if name is not None and compute_brand_key(name) == compute_brand_key(brand):
        raise UsageError(f"It is taken for {brand} already. Type its right name.")
    items = [create_false_alarm_item(row.snapshot, brand, ITEM_ORIGIN)]
    message = f"Marked a false alarm of {brand}."
    if name is not None:
        items.append(create_crop_item(row.snapshot, name, ITEM_ORIGIN))
        message = f"Corrected {brand} to {name}."
    return lambda db: EditOutcome(edit.add_items(db, items, thread_count), message)


def _create_shop_enrollment(
    row: SightingRow, name: str | None, thread_count: int
) -> Callable[[Path], EditOutcome]:
    """Return the edit that enrolls the unlisted shop of `row` as `name`, by that name and by its snapshot."""
    if not name:
        raise UsageError("Type the shop's name.")
    name_item = Item("name", name, ITEM_ORIGIN, text=name)
    crop_item = create_crop_item(row.snapshot, name, ITEM_ORIGIN)
    message = (
        f"Enrolled {name}." if name == row.label else f"Corrected {row.label} to {name}, and enrolled it."
    )

    def enroll_shop(db: Path) -> EditOutcome:
        try:
            return EditOutcome(edit.add_items(db, [name_item, crop_item], thread_count), message)
        except UsageError:  # the snapshot is too small for a crop; an invalid `name` raises again
            return EditOutcome(edit.add_items(db, [name_item], thread_count), message)

    return enroll_shop


def _create_items(upload: Upload, brand: str) -> tuple[list[Item], list[Item]]:
    """Return a crop of `brand` for each image, or its name if there is none; and the list files' items."""
    list_files = [file for file in upload.files if PurePath(file.name).suffix.lower() in name_lists.SUFFIXES]
    image_files = [file for file in upload.files if file not in list_files]
    if not brand.strip() and (image_files or not list_files):
        raise UsageError("Type the brand's name.")
    items = [create_crop_item(file.decode_image(), brand, file.name or ITEM_ORIGIN) for file in image_files]
    if brand.strip() and not image_files:
        items.append(Item("name", brand, ITEM_ORIGIN, text=brand))
    return items, [item for file in list_files for item in _parse_uploaded_names(file)]


def _parse_uploaded_names(file: UploadedFile) -> list[Item]:
    try:
        items = name_lists.parse_name_list(file.content, file.name)
    except name_lists.ListEncodingError as error:
        raise UsageError(error.reason) from None
    if not items:
        raise UsageError(f"{file.name}: holds no names. Put one on each line.")
    return items


def _describe_addition(existing_brands: set[str], items: list[Item]) -> str:
    brand = items[0].brand
    if brand not in existing_brands:
        return f"Enrolled {brand}."
    if len(items) == 1:
        return f"Added a {items[0].kind} to {brand}."
    return f"Added {len(items)} items to {brand}."
