# Served as /openapi.json. The server refuses a query parameter or form field that is not listed here.
openapi: 3.1.0
info:
  title: Storefront
  description: Names the brands on shop signs. Later releases may add fields to any response.
  license: {name: MIT, identifier: MIT}
security:
  - bearerToken: []
  - queryToken: []
paths:
  /api/recognize:
    post:
      operationId: recognizeImage
      summary: Recognize the signs in one image
      description: >-
        The image is the request body or the only file of a form. It is a JPEG, PNG, WebP, HEIC, AVIF, BMP, TIFF,
        GIF or SVG of at most 50 MB and 110 megapixels. Only the first frame or page is searched.
      parameters:
        - name: min_score
          in: query
          description: The score threshold for this request. The default is the server's.
          schema: {$ref: "#/components/schemas/Fraction"}
        - name: file
          in: query
          description: The record's `source`, if the image is the request body.
          schema: {type: string, default: upload}
      requestBody:
        required: true
        content:
          multipart/form-data:
            schema:
              type: object
              required: [image]
              properties:
                image: {type: string, format: binary}
                min_score: {$ref: "#/components/schemas/Fraction"}
          application/octet-stream:
            schema: {type: string, format: binary}
      responses:
        "200":
          description: The image's record.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Record"}
        "400": {$ref: "#/components/responses/BadRequest"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "408": {$ref: "#/components/responses/Timeout"}
        "413": {$ref: "#/components/responses/TooLarge"}
  /api/events:
    get:
      operationId: streamEvents
      summary: Stream the events of videos and cameras
      parameters:
        - name: Last-Event-ID
          in: header
          description: >-
            Resume after the message with this id. 0 starts at the server's first event. By default, the stream
            starts at the next event.
          schema: {type: integer, format: int64, minimum: 0}
        - name: last_event_id
          in: query
          description: As `Last-Event-ID`, which takes precedence.
          schema: {type: integer, format: int64, minimum: 0}
      responses:
        "200":
          description: >-
            Server-Sent Events with consecutive ids. The data of an unnamed message is an `Event`, and that of a
            message named `gap` is a `Gap`. The server retains the last 10,000 events.
          content:
            text/event-stream:
              schema: {type: string}
        "400": {$ref: "#/components/responses/BadRequest"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
  /health:
    get:
      operationId: getHealth
      summary: Check the server and its database
      description: If the server requires a token and the request lacks it, the response has only `status`.
      security:
        - {}
        - bearerToken: []
        - queryToken: []
      responses:
        "200":
          description: The server is ready.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Health"}
        "400": {$ref: "#/components/responses/BadRequest"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "503":
          description: The database file is missing or unreadable.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Health"}
  /openapi.json:
    get:
      operationId: getOpenApiDocument
      summary: Get this document
      responses:
        "200":
          description: The OpenAPI document.
          content:
            application/json:
              schema: {type: object}
        "400": {$ref: "#/components/responses/BadRequest"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
components:
  securitySchemes:
    bearerToken:
      type: http
      scheme: bearer
      description: Required if the server was started with `--host` or `STOREFRONT_TOKEN`.
    queryToken:
      type: apiKey
      in: query
      name: token
      description: The same token, for clients that cannot set headers.
  responses:
    BadRequest:
      description: A parameter is unknown, repeated or invalid, or the image is unreadable.
      content: &error
        application/json:
          schema: {$ref: "#/components/schemas/Error"}
    Unauthorized: {description: The token is missing or wrong., content: *error}
    Forbidden: {description: The `Host` or `Origin` is not allowed., content: *error}
    Timeout: {description: The upload stalled for 20 seconds., content: *error}
    TooLarge: {description: The upload is larger than 50 MB., content: *error}
  schemas:
    Record:
      type: object
      description: The detections in one image. A field whose value is unknown is omitted.
      required: [source, size, ms, detections]
      properties:
        source: {type: string, description: "The file name, or else `upload`."}
        size:
          type: array
          items: {type: integer}
          minItems: 2
          maxItems: 2
          description: The width and height of the image, as a viewer displays it.
        time_of_day: {$ref: "#/components/schemas/TimeOfDay"}
        lat: &latitude {type: number, minimum: -90, maximum: 90, description: "The camera's latitude, in WGS 84."}
        lon: &longitude {type: number, minimum: -180, maximum: 180, description: "The camera's longitude, in WGS 84."}
        course: {type: number, description: "The direction of travel, in degrees clockwise from north."}
        heading: {type: number, description: "The direction of the image center, in degrees clockwise from north."}
        fov: {type: number, description: "The horizontal field of view, in degrees."}
        ms: {type: number, description: Milliseconds from decoded pixels to detections.}
        detections:
          type: array
          items: {$ref: "#/components/schemas/Detection"}
          description: By descending score.
    Detection:
      type: object
      required: [brand, score, box, quad, visible]
      properties:
        brand: &brand {type: [string, "null"], description: "The enrolled brand, or null for an unlisted shop."}
        text: &text {type: string, description: "An unlisted shop's name, as its sign spells it."}
        score: {type: number, description: "From 0 to 1, except under the `paper` preset."}
        box: {$ref: "#/components/schemas/Box"}
        quad:
          type: array
          items: {type: array, items: {type: number}, minItems: 2, maxItems: 2}
          minItems: 4
          maxItems: 4
          description: The logo's corners, clockwise from its top left. They may lie outside the image.
        visible: {$ref: "#/components/schemas/Fraction", description: The visible fraction of the logo.}
        compass: {type: number, description: "The direction from the camera, in degrees clockwise from north."}
        info: &info {type: object, additionalProperties: true, description: The brand's data in the database.}
        alternatives: &alternatives
          type: array
          items: {type: string}
          description: The other brands that fit the sign as well.
    Event:
      type: object
      description: A sign entered or left the view. Times are seconds by the source's own clock.
      required: [event, id, source, time, brand, score, box, info, bearing, since, until]
      properties:
        event: {type: string, enum: [enter, leave]}
        id: {type: integer, description: "The sighting's id, shared by its two events. It is not the message's id."}
        source: {type: string}
        time: {type: number}
        brand: *brand
        text: *text
        score: {type: number, description: The sighting's best score so far.}
        box: {$ref: "#/components/schemas/Box"}
        info: *info
        alternatives: *alternatives
        bearing: {type: string, enum: [left, ahead, right]}
        since: {type: number, description: The time of the first detection.}
        until: {type: number, description: The time of the last detection.}
        time_of_day: {$ref: "#/components/schemas/TimeOfDay"}
        lat: *latitude
        lon: *longitude
    Gap:
      type: object
      description: Events before the next message are no longer available.
      required: [event, missed]
      properties:
        event: {type: string, enum: [gap]}
        missed: {type: [integer, "null"], description: "Their number, or null after a restart of the server."}
    Health:
      type: object
      required: [status]
      properties:
        status: {type: string, enum: [ok, error]}
        brands: {type: integer, description: The number of brands that are loaded.}
        error: {type: string, description: Why the database cannot be read.}
    Error:
      type: object
      required: [error]
      properties:
        error: {type: string}
    Box:
      type: array
      items: {type: number}
      minItems: 4
      maxItems: 4
      description: x1, y1, x2, y2 in pixels, clipped to the image.
    Fraction: {type: number, minimum: 0, maximum: 1}
    TimeOfDay:
      type: string
      description: ISO 8601. It has no time zone if the file specifies none.
